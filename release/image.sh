# shellcheck shell=bash
# Part of `build`: the operator's image. It has no time in it, so equal programs give an equal digest.

OCI=application/vnd.oci.image

# blob FILE MEDIA_TYPE: adds FILE to the layout, and prints its descriptor.
blob() {
  install -D -m 644 "$1" "$WORK/layout/blobs/sha256/$(digest "$1")"
  jq -n --arg mediaType "$2" --arg digest "sha256:$(digest "$1")" --argjson size "$(stat -c %s "$1")" '{$mediaType, $digest, $size}'
}

# Prints the descriptor of one architecture's image.
image() {
  local dir=$WORK/$1
  pack -C "$dir" -f "$dir/layer.tar" --transform 's/^dragonfly-operator$/manager/;s/^dragonfly-node-agent$/node-agent/' \
    dragonfly-operator dragonfly-node-agent dragonfly-backup LICENSE
  gzip --keep --no-name "$dir/layer.tar"
  jq -n --arg arch "$1" --arg layer "sha256:$(digest "$dir/layer.tar")" '{
    os: "linux", architecture: $arch, rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Entrypoint: ["/manager"], User: "65532:65532"}}' >"$dir/config.json"
  { blob "$dir/config.json" "$OCI.config.v1+json" && blob "$dir/layer.tar.gz" "$OCI.layer.v1.tar+gzip"; } |
    jq -s --arg mediaType "$OCI.manifest.v1+json" '{schemaVersion: 2, $mediaType, config: .[0], layers: .[1:]}' >"$dir/oci.json"
  blob "$dir/oci.json" "$OCI.manifest.v1+json" | jq --arg architecture "$1" '.platform = {os: "linux", $architecture}'
}

index() { jq -s --arg mediaType "$OCI.index.v1+json" '{schemaVersion: 2, $mediaType, manifests: .}'; }

images() {
  local arch
  for arch in "${ARCHES[@]}"; do image "$arch"; done | index >"$WORK/index.json"
  blob "$WORK/index.json" "$OCI.index.v1+json" | index >"$WORK/layout/index.json"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$WORK/layout/oci-layout"
  pack -C "$WORK/layout" -f dist/image-oci.tar blobs index.json oci-layout
  # The format of `docker save`, which holds one architecture.
  jq -n --arg name "$REPOSITORY:$VERSION" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$WORK/$OWN_ARCH/manifest.json"
  pack -C "$WORK/$OWN_ARCH" -f dist/image.tar manifest.json config.json layer.tar
}

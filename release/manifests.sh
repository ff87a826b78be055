# shellcheck shell=bash
# Part of `build`: the chart, and each other way to install that is made from it.

chart() {
  cp -r charts/dragonfly-operator "$WORK"
  sed -i -e "s|^\( *repository:\).*|\1 \"$REPOSITORY\"|" -e "s|^\( *runbookUrl:\).*|\1 \"$RUNBOOK\"|" "$WORK/dragonfly-operator/values.yaml"
  # `helm package` would put the time in it.
  (cd "$WORK" && find dragonfly-operator -type f | LC_ALL=C sort | pack --mode=644 -z -T -) >"dist/dragonfly-operator-$VERSION.tgz"
}

install_yaml() {
  {
    printf '%s\n' "# Deleting the CRDs, as kubectl delete -f would, deletes every instance." \
      "apiVersion: v1" "kind: Namespace" "metadata:" "  name: dragonfly-system"
    # The oldest that the chart admits, so that it has no field which that lacks.
    helm template dragonfly-operator "dist/dragonfly-operator-$VERSION.tgz" --namespace dragonfly-system --kube-version 1.30.0
  } >dist/install.yaml
  kubectl patch --local --filename dist/install.yaml --type merge --patch '{}' --output json | jq -s . >"$WORK/objects.json"
}

kustomize_base() {
  cp -r release/kustomize "$WORK/base"
  cp dist/install.yaml "$WORK/base"
  pack -C "$WORK" --mode=u=rwX,go=rX -z -f dist/kustomize-base.tar.gz base
}

# Prints each CRD on a line.
definitions() { jq -c '.[] | select(.kind == "CustomResourceDefinition")' "$WORK/objects.json"; }

schemas() {
  local crd
  definitions | while read -r crd; do
    jq -f release/schema.jq <<<"$crd" >"dist/$(jq -r '"\(.spec.names.singular)_\(.spec.versions[0].name).json"' <<<"$crd")"
  done
}

olm_bundle() {
  local crd dir=$WORK/bundle
  mkdir -p "$dir"/{manifests,metadata}
  definitions | while read -r crd; do
    jq '.metadata |= {name}' <<<"$crd" >"$dir/manifests/$(jq -r .metadata.name <<<"$crd").yaml"
  done
  kubectl patch --local --filename examples/three-replicas.yaml --type merge --patch '{}' --output json >"$WORK/example.json"
  jq -f release/olm.jq --arg version "$VERSION" --arg arches "${ARCHES[*]}" --slurpfile examples "$WORK/example.json" \
    "$WORK/objects.json" >"$dir/manifests/dragonfly-operator.clusterserviceversion.yaml"
  jq -n '{annotations: ({"mediatype": "registry+v1", "manifests": "manifests/", "metadata": "metadata/", "package": "dragonfly-operator", "channels": "stable"}
    | with_entries(.key |= "operators.operatorframework.io.bundle.\(.).v1"))}' >"$dir/metadata/annotations.yaml"
  pack -C "$WORK" -z -f dist/olm-bundle.tar.gz bundle
}

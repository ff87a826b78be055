# shellcheck shell=bash
# Part of `build`: the programs, the plugin's archives, and the list of what is in them.

# Static, so that the image needs no base, and the plugin no particular libc.
programs() {
  local cpu=${1/amd64/x86_64} name flags=(-C target-feature=+crt-static) sources
  cpu=${cpu/arm64/aarch64}
  local target=$cpu-unknown-linux-gnu
  [[ $1 == "$OWN_ARCH" ]] || flags+=(-C "linker=$cpu-linux-gnu-gcc")
  cargo fetch --locked --target "$target"
  # Panic messages would otherwise name this machine's folders.
  for sources in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do flags+=("--remap-path-prefix=$sources=/crates"); done
  CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") cargo build --locked --release --target "$target" \
    --package dragonfly-operator --package dragonfly-node-agent --package dragonfly-backup
  for name in dragonfly-operator kubectl-dragonfly dragonfly-node-agent dragonfly-backup; do
    install -D "${CARGO_TARGET_DIR:-target}/$target/release/$name" "$WORK/$1/$name"
  done
  install -m 644 LICENSE "$WORK/$1"
}

plugin() {
  "$WORK/$OWN_ARCH/kubectl-dragonfly" completion | install /dev/stdin "$WORK/$1/kubectl_complete-dragonfly"
  pack -C "$WORK/$1" -z -f "dist/kubectl-dragonfly-linux-$1.tar.gz" kubectl-dragonfly kubectl_complete-dragonfly LICENSE
}

krew_manifest() {
  local arch file
  for arch in "${ARCHES[@]}"; do
    file=kubectl-dragonfly-linux-$arch.tar.gz
    jq -n --arg arch "$arch" --arg uri "$DOWNLOAD_URL/$file" --arg sha256 "$(digest "dist/$file")" \
      '{selector: {matchLabels: {os: "linux", $arch}}, $uri, $sha256, bin: "kubectl-dragonfly"}'
  done | jq -s --arg version "v$VERSION" '{
    apiVersion: "krew.googlecontainertools.github.com/v1alpha2", kind: "Plugin", metadata: {name: "dragonfly"},
    spec: {$version, shortDescription: "Inspect, diagnose and operate Dragonfly instances", platforms: .}}' >dist/dragonfly.yaml
}

# Cargo.lock would list the tests' crates too.
sbom() {
  cargo tree --locked --edges normal --prefix none --no-dedupe --format '{p}|{l}' \
    --package dragonfly-operator --package dragonfly-node-agent --package dragonfly-backup |
    jq -Rn --arg version "$VERSION" '{
      bomFormat: "CycloneDX", specVersion: "1.5", version: 1,
      metadata: {component: {type: "application", name: "dragonfly-operator", $version}},
      components: [inputs | capture("^(?<name>\\S+) v(?<version>[^ |]+).*\\|(?<license>.*)")] | unique | map({
        type: "library", name, version, purl: "pkg:cargo/\(.name)@\(.version | @uri)",
        licenses: [{expression: (.license | gsub("/"; " OR "))}]})}' >dist/sbom.cdx.json
}

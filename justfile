# Run these through ./dev, which installs what they need.

set shell := ["bash", "-euo", "pipefail", "-c"]
set positional-arguments

lab := "tests/lab/lab"
target := env("CARGO_TARGET_DIR", "target")
bin := target / "debug"
# A backtrace of the test runner would bury the error.
export RUST_LIB_BACKTRACE := "0"
# The operator in the lab: dev, or release for the program that release/build makes.
profile := env("PROFILE", "dev")

[private]
list:
    @just --list --unsorted
    @echo "    down, exec CMD..., node stop|start|cut|heal N"

# Show a failover and two restores on a new cluster, with their times
demo:
    trap '{{ lab }} down' EXIT; just up; {{ lab }} exec {{ bin }}/demo

# Run everything that CI checks. With BRIEF= the long end-to-end tests run too
test: lint unit
    trap '{{ lab }} down' EXIT; just up e2e

# Start a new 3-node cluster with the chart installed
up: build
    {{ lab }} down
    {{ lab }} up 3
    @just --set profile {{ profile }} install

# Rebuild the images, and install or restart the operator on the running cluster
install: build
    tests/lab/images {{ profile }}
    {{ lab }} exec helm upgrade --install dragonfly-operator charts/dragonfly-operator --namespace dragonfly-system --create-namespace --reset-values --force-conflicts --wait >/dev/null
    {{ lab }} exec kubectl --namespace dragonfly-system delete pods --all >/dev/null
    {{ lab }} exec kubectl --namespace dragonfly-system rollout status deployment --timeout 60s
    {{ lab }} exec tests/lab/backups

# Run the end-to-end tests, or those that match, on the running cluster. They take turns themselves
e2e *filter: build
    tests/lab/images released
    # The lab reaches no registry, and `build` leaves out the tests' own crates.
    cargo fetch --locked
    {{ lab }} exec cargo test --offline --workspace --test e2e -- --test-threads 200 "$@"

# Run the tests that need no cluster, the contract suite among them
unit *filter: build
    promtool test rules tests/monitoring/alerts.yaml
    cargo test --locked --workspace --no-fail-fast -- "$@"

# Check formatting, Rust, shell, the chart, the workflows and the crates' licences
lint:
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets -- -D warnings
    # --all-targets leaves it out, even when it is named too.
    cargo clippy --locked --workspace --test e2e -- -D warnings
    shellcheck --external-sources --source-path SCRIPTDIR dev .ci/run release/{build,publish,tools,try,*.sh} tests/clients/clients tests/dockerfile/* tests/tools/install {{ lab }} tests/lab/{backups,images,released,*.sh}
    shellcheck --shell sh operator/src/build/scripts/*.sh operator/src/bin/*/*.sh
    helm lint --strict --quiet --kube-version 1.34.0 charts/dragonfly-operator
    actionlint .github/workflows/*.yaml
    cargo-deny --locked --log-level error check bans licenses sources

# Check the crates against the RustSec database
advisories:
    cargo-deny --locked check advisories

# Play random faults and planned changes on a new cluster, and check the guarantees
soak *minutes_seed_and_words:
    trap '{{ lab }} down' EXIT; just up; {{ lab }} exec {{ bin }}/soak "$@"

# Build the image, the chart, the plugin and the rest of a release into dist/
release *image_and_runbook_url:
    release/build "$@"

# Build a release, and run the example with each way of installing it. cargo takes the last commit
try-release: build
    DOWNLOAD_URL=https://example.com release/build 10.77.0.1:5000/dragonfly-operator
    release/tools "$(realpath -m {{ target }}/installed/tools)"
    cargo install --locked --force --git "file://$PWD" --rev "$(git rev-parse HEAD)" --root {{ target }}/installed --target-dir {{ target }} dragonfly-operator
    {{ lab }} down
    trap '{{ lab }} down' EXIT; {{ lab }} up 3; tests/lab/images dev; {{ lab }} exec release/try "$(realpath {{ target }}/installed)"

# Build the Dockerfile with buildah, on stand-ins for its base images, and run each of its programs
try-dockerfile: build
    tests/dockerfile/build "$(realpath -m {{ target }}/dockerfile)"
    {{ lab }} down
    trap '{{ lab }} down' EXIT; {{ lab }} up 3; tests/lab/images dev; {{ lab }} exec tests/dockerfile/try "$(realpath {{ target }}/dockerfile/image.tar)"

# Run with the real Flux, Argo CD, Prometheus operator, cert-manager and Velero's node agent. It needs Go and DRAGONFLY_BIN
try-tools:
    tests/tools/install flux argo prometheus cert-manager velero
    trap '{{ lab }} down' EXIT; just up e2e --ignored tools::

# Run CI's end-to-end tests, or those that match, on the oldest Kubernetes that the chart admits
try-oldest *filter:
    export LAB_DIR="$LAB_DIR-1.30" LAB_KUBERNETES=1.30 BRIEF=1; trap './dev down' EXIT; ./dev up; ./dev e2e "$@"

# Play seeded histories of faults against the election, the pass (--pass) or the slot map (--cluster)
simulate histories="1000000" first_seed="0": build
    {{ bin }}/simulate "$@"

# Remove each guard of the planner and the pass in a copy, and see the simulation catch it
guards *filter: build
    {{ bin }}/guards "$@"

# Run the benchmarks, or those that match, on a new cluster
bench *filter:
    @[[ $# != 0 && $* != *Clients* ]] || just clients
    trap '{{ lab }} down' EXIT; just --set profile release up; {{ lab }} exec {{ bin }}/bench "$@"

# Install, lint and build the applications of `bench Clients`
clients:
    tests/clients/clients build

# Write the CRD and the field reference from the types
generate:
    REGENERATE=1 cargo test --workspace --test generated

[private]
build:
    cargo build --locked --workspace
    @[[ {{ profile }} == dev ]] || for name in dragonfly-{operator,node-agent,backup}; do cargo rustc --locked --release --package "$name" --bin "$name" -- -C target-feature=+crt-static; done

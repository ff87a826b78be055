# Run these through ./dev, which installs what they need.

set shell := ["bash", "-euo", "pipefail", "-c"]
set positional-arguments

lab := "tests/lab/lab"
bin := env("CARGO_TARGET_DIR", "target") / "debug"
# A backtrace of the test runner would bury the error.
export RUST_LIB_BACKTRACE := "0"
# The cargo profile of the operator's image in the lab.
profile := env("PROFILE", "dev")

[private]
list:
    @just --list --unsorted
    @echo "    down, exec CMD..., node stop|start|cut|heal N"

# Show a failover and a restore on a new cluster, with their times
demo:
    trap '{{ lab }} down' EXIT; just up; {{ lab }} exec {{ bin }}/demo

# Run everything that CI checks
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
    {{ lab }} exec cargo test --offline --workspace --test e2e -- --test-threads 200 "$@"

# Run the tests that need no cluster, the contract suite among them
unit *filter: build
    cargo test --locked --workspace -- "$@"

# Check formatting, Rust, shell and the chart
lint:
    cargo fmt --all --check
    cargo clippy --locked --workspace --all-targets --test e2e -- -D warnings
    shellcheck --external-sources --source-path SCRIPTDIR dev .ci/run {{ lab }} tests/lab/{backups,images,*.sh}
    shellcheck --shell sh operator/src/objects/scripts/*.sh
    helm lint --strict --quiet --kube-version 1.34.0 charts/dragonfly-operator

# Play seeded histories of faults against the election
simulate histories="1000000" first_seed="0": build
    {{ bin }}/simulate "$@"

# Remove each of the election's guards in a copy, and see the simulation catch it
guards *filter: build
    {{ bin }}/guards "$@"

# Measure failovers on a new cluster, beside the floor and Sentinel, and draw the chart
bench *filter:
    trap '{{ lab }} down' EXIT; just --set profile release up; {{ lab }} exec {{ bin }}/bench "$@"

# Write the CRD and the field reference from the types
generate:
    REGENERATE=1 cargo test --workspace --test generated

[private]
build:
    cargo build --locked --workspace
    @[[ {{ profile }} == dev ]] || cargo build --locked --profile {{ profile }} --package dragonfly-operator

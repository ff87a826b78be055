name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        # The stand-in, and Dragonfly's released binary.
        dragonfly: ["", v1.40.1]
    # The lab needs Debian 12, and root in the machine's own cgroup tree.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
    env:
      # The runner's disk: containerd cannot stack its layers on the container's.
      LAB_DIR: /__w/_temp/lab
      # The long end-to-end tests too.
      BRIEF: ""
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds an earlier commit.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - if: matrix.dragonfly != ''
        env:
          RELEASE: https://github.com/dragonflydb/dragonfly/releases/download/${{ matrix.dragonfly }}
        run: |
          curl -fsSL "$RELEASE/dragonfly-x86_64.tar.gz" | tar -xz -C /usr/local/bin dragonfly-x86_64
          echo DRAGONFLY_BIN=/usr/local/bin/dragonfly-x86_64 >>"$GITHUB_ENV"
      - run: .ci/run

  # Lints and builds the benchmark's applications.
  clients:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: tests/clients/clients build

  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories

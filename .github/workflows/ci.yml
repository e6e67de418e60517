name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - run: sudo apt-get update
      # With CI set, tests that lack WEIR_TEST_DATA would fail, not skip.
      - run: env -u CI make lint test-rust test-alerts

  cluster:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup default 1.95
      - run: make build
      # The tests join the node's network, which takes root. sudo also drops CI, as above.
      - run: sudo env "PATH=$PATH" CLUSTER_TYPE=kind CLUSTER_DIR="$RUNNER_TEMP/cluster" e2e/run.sh

  # The main job, on kind and with the Containerfile's images.
  demo:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: make demo

  images:
    if: github.ref_type == 'tag'
    needs: [test, cluster, demo]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: scripts/publish.sh images "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" "$GITHUB_REF_NAME" "$ARCH"

  chart:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: scripts/publish.sh release "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" "$GITHUB_REF_NAME" amd64 arm64

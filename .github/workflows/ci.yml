name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The rigs make namespaces and mounts. Slurm needs a host name that resolves to loopback.
      options: --privileged --init --hostname localhost
    steps:
      - uses: actions/checkout@v4
      # The ssh rig takes a current OpenSSH from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/run

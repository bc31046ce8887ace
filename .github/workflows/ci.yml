# SPDX-License-Identifier: MIT OR GPL-2.0-only
# NOT YET RUN. This workflow passes actionlint, but has never run on GitHub. The omnios job would be the first time
# that the project is built, or its module loaded, on illumos.
name: ci

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    name: ./run ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: debian:12
      # ThreadSanitizer turns address randomization off, which Docker's default profile forbids.
      options: --init --security-opt seccomp=unconfined
    strategy:
      fail-fast: false
      matrix:
        command: [test, lint, lab, package, portability]
    steps:
      - name: Install git, so that the checkout is a repository
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends git ca-certificates
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
      - name: Run
        env:
          COMMAND: ${{ matrix.command }}
        run: setarch --addr-no-randomize ./run "$COMMAND"

  omnios:
    name: Native build, tests and module load on OmniOS
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Fetch CppUTest, which OmniOS does not package
        uses: actions/checkout@v4
        with:
          repository: cpputest/cpputest
          ref: v4.0
          path: build-cpputest
      - uses: vmactions/omnios-vm@v1
        with:
          usesh: true
          copyback: false
          prepare: |
            pkg install build-essential system/header developer/gnu-binutils developer/pkg-config \
              ooce/developer/cmake ooce/developer/ninja ooce/library/boost || [ $? -eq 4 ]
          run: |
            set -e
            export PATH="/opt/ooce/bin:$PATH" CMAKE_GENERATOR=Ninja CMAKE_PREFIX_PATH=/opt/ooce/boost:/opt/cpputest
            cmake -S build-cpputest -B build-cpputest/out -DTESTS=OFF -DCMAKE_INSTALL_PREFIX=/opt/cpputest \
              -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POLICY_VERSION_MINIMUM=3.5
            cmake --build build-cpputest/out --target install
            cmake -B build
            cmake --build build
            ctest --test-dir build --output-on-failure
            build/rdmaport demo
            # The VM has no HCA, so the self-test runs the os suite alone. It unloads only if that passed.
            cp build/illumos/rdmaport build/illumos/rdmaport_selftest /usr/kernel/misc/amd64/
            modload /usr/kernel/misc/amd64/rdmaport_selftest
            modunload -i "$(modinfo | awk '/rdmaport_selftest/ { print $1 }')"

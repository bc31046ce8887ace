# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# A scenario of the lab's. It stands apart from the others because it needs a cross compiler and another emulator.
# lab-about: the modules, built for arm64 and loaded there
# lab-runs: arm64/rxe+siw
# shellcheck source=../../lab/scenarios/kernel.bash
source "$LAB_ROOT/lab/scenarios/kernel.bash"

prepare() { build_modules modules tests; }

echoes() {
    open_session
    tell serve "$1" "$2:7000"
    kernel_pings "$1" "$2:7000"
}

guest() {
    local name
    require "the guest is an Arm machine" expect 0 '^aarch64$' uname -m
    require "the modules load" load_modules
    for name in os provider; do check "the $name suite passes in the kernel" suite $name; done
    for name in "${KERNEL_PROTOCOLS[@]}"; do
        check "$name: echoes over rxe" echoes "$name" "$LAB_ADDR"
        check "$name: echoes over siw" echoes "$name" "$LAB_SECOND_ADDR"
    done
    check "the modules unload" unload_modules
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: what the tests expect of the device of `rdmaport run` is what Linux does
# lab-runs: 6.12/rxe

group() { expect 0 "OK \([0-9]+ tests, [1-9]" within 300 "$LAB_BUILD/tests/run/device_test" -v -sg "$1" -xn only_ours; }

guest() {
    check "rdma_cm's events, errnos and attributes" group cm
    check "threads, signals, dup, fork, exec and kill" group process
}

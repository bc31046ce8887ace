# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: the module on illumos: the os suite, kstats, probes, twenty cycles of load and unload, and planted leaks
# lab-runs: illumos illumos/1cpu
# lab-quick: illumos
# lab-modules: rdmaport rdmaport_selftest rdmaport_adder lab_basics
# lab-allow: self-test: no address is set|rdmaport_adder_address is not a numeric

readonly ENOENT=2 EBUSY=16 EINVAL=22 ENOTEMPTY=93

cycles() {
    local cycle
    for cycle in {1..20}; do
        echo "cycle $cycle"
        load lab_basics
        ask loop_create
        ask loop_work 50
        ask loop_destroy
        unload lab_basics
        unload rdmaport
    done
}

# The kstat has each of the loop's counters, with the value that the library gives.
kstat_is_current() {
    ask loop_work 100
    local counters
    counters=$(ask loop_counters | grep ' = ')
    [[ $counters =~ \ =\ [1-9] ]]
    equal "$counters" "$(ask kstat rdmaport 0 loop | grep ' = ')"
}

probes_are_listed() {
    equal "$(sed -n 's/^#define OS_PROBE_\([a-z]*\)(ARG).*/probe \1/p' "$LAB_ROOT/os/probes.h" | sort)" \
        "$(ask probes rdmaport | sort -u)"
}

# leak_is_found BYTES
leak_is_found() {
    load lab_basics
    ask leak "$1"
    expect $ENOTEMPTY "$1 bytes of kmem_.*lab_step_leak\+.*lab_basics leaked" unload lab_basics
}

guest() {
    check "the kernel has $LAB_CPUS CPUs" equal "$LAB_CPUS" "$(value_of ncpus_online)"
    require "the module loads, with ibtl and ibcm" load rdmaport
    require "a module links against it" load lab_basics
    check "the kernel lists each probe, and has made it a no-op" probes_are_listed
    check "a buf_t of scattered pages is a list" ask list_of_buf
    check "so is a uio" ask list_of_uio
    check "and so is a chain of mblks" ask list_of_mblk
    require "a loop starts" ask loop_create
    check "its kstat shows its counters" kstat_is_current
    require "the loop ends" ask loop_destroy
    check "its kstat goes with it" expect $ENOENT "" ask kstat rdmaport 0 loop
    check "the module stays while another needs it" expect $EBUSY "" unload rdmaport
    check "that module unloads" unload lab_basics
    check "the example refuses to load with no address" expect $EINVAL "not a numeric" load rdmaport_adder
    run_suites modload misc/rdmaport_selftest
    check "the self-test unloads, and leaves no buffer" unload rdmaport_selftest
    require "the module unloads, and leaves no buffer" unload rdmaport
    check "twenty cycles of load, work and unload leave no buffer" cycles
    check "a planted leak of 96 bytes is found" leak_is_found 96
    check "a planted leak of 1 MiB is found" leak_is_found 1048576
}

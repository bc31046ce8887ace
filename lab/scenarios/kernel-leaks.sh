# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: twenty load, traffic, unload cycles under slub_debug, then planted faults that the ledger must catch
# lab-runs: 6.1/rxe 6.1/siw 6.12/rxe 6.12/siw
# lab-append: slub_debug=FZPU,kmalloc-*
source "$LAB_HERE/kernel.bash"

prepare() { build_modules tests; }

traffic() (
    local protocol port=7000
    open_session
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do
        tell serve "$protocol" "$LAB_ADDR:$port"
        tell ping "$protocol" "$LAB_ADDR:$((port++))" 20000 2 2
    done
)

cycles() {
    local cycle
    for cycle in {1..20}; do
        echo "cycle $cycle"
        load_modules ledger
        traffic
        (($(ledger syncs) > 0))
        unload_modules
    done
}

# Counts the objects whose allocator's caller has no name any more, because its module or init text has gone.
unowned_objects() {
    awk '/^ *[0-9]+ / { count = $1; searching = 1; next }
         searching && NF && $1 !~ /malloc|kzalloc|slab|kmem_cache/ { searching = 0; if ($1 ~ /^0x/) sum += count }
         END { print sum + 0 }' /sys/kernel/debug/slab/kmalloc-*/alloc_traces
}

nothing_is_left() { equal "$1" "$(unowned_objects)"; }

# is_caught ACCOUNT FAULT: afterwards the ledger has an entry in ACCOUNT, and the module refuses to unload.
is_caught() {
    load_modules ledger
    echo "$2" > $KERNEL_PARAMETERS/plant
    selftest linux scattered "$LAB_ADDR" || true
    equal none "$(< $KERNEL_PARAMETERS/plant)"
    (($(ledger "$1") > 0))
    expect 1 "in use" unload_modules
    rmmod --force rdmaport
}

# is_survived REGEX FAULT: the traffic fails, but nothing is left behind.
is_survived() {
    load_modules ledger
    echo "$2" > $KERNEL_PARAMETERS/plant
    expect 1 "$1" selftest linux scattered "$LAB_ADDR"
    unload_modules
}

slub_saw_the_leak() { (($(unowned_objects) > $1)); }

guest() {
    local before
    before=$(unowned_objects)
    require "twenty cycles each balance the ledger" cycles
    check "slub_debug finds no object left behind" nothing_is_left "$before"
    check "a missing sync for the device corrupts data" is_survived "expected holds_only" sync_for_device
    check "a missing sync for the CPU corrupts data" is_survived "expected holds_only" sync_for_cpu
    check "a failed mapping undoes the pages before it" is_survived "expected !rig_map" "map_error 5"
    check "a missing free fails the unload" is_caught allocations free
    check "slub_debug finds that object too" slub_saw_the_leak "$before"
    check "a missing map fails the unload" is_caught violations map
    check "a missing unmap fails the unload" is_caught mappings unmap
    check "a missing deregistration fails the unload" is_caught regions dereg
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: rdmaport.ko behind bounce buffers: the suites, cards' habits, a process as peer, and device removal
# lab-runs: 6.1/rxe+siw 6.1/siw+rxe 6.12/rxe+siw 6.12/siw+rxe newest/rxe+siw newest/siw+rxe
# lab-quick: 6.1/siw+rxe 6.12/rxe+siw
source "$LAB_HERE/kernel.bash"

prepare() { build_modules tests; }

example() {
    insmod "$KERNEL_BUILD/example/rdmaport_adder.ko" address="$LAB_ADDR"
    rmmod rdmaport_adder
    dmesg | grep 'rdmaport: adder'
}

a_loop_pins_the_module() {
    local before
    before=$(< /sys/module/rdmaport/refcnt)
    open_session
    (($(< /sys/module/rdmaport/refcnt) > before))
    grep -q '^loop_turns [1-9]' /sys/kernel/debug/rdmaport/loops/*
    close_session
    equal "$before" "$(< /sys/module/rdmaport/refcnt)"
    equal "" "$(ls /sys/kernel/debug/rdmaport/loops)"
}

# One loop serves both devices, and another calls it on each.
two_devices() {
    local server
    open_session
    server=$SESSION
    tell serve "$1" "$LAB_ADDR:7000"
    tell serve "$1" "$LAB_SECOND_ADDR:7001"
    open_session
    expect 0 "^3 echoes" tell ping "$1" "$LAB_ADDR:7000" 5001 3 2
    expect 0 "^3 echoes" tell ping "$1" "$LAB_SECOND_ADDR:7001" 5001 3 2
    exec {server}>&-
}

# rdma_cm itself would let any address through to a listener on 127.0.0.1.
loopback_stays_private() {
    open_session
    tell serve cm 127.0.0.1:7002
    expect 1 "error (rejected|refused)" tell ping cm "$LAB_ADDR:7002" 40 1 1
}

address_of() { if [[ $LAB_DEVICE == "$1"+* ]]; then echo "$LAB_ADDR"; else echo "$LAB_SECOND_ADDR"; fi; }

iwarp_card() {
    local name
    selftest linux read_depths "$1"
    for name in reject_carries port_without client_disconnect; do selftest contract "provider/$name" "$1"; done
    both_families "$1" "$2"
}

# mimicking CARD COMMAND...: the modules go whatever happens, so that the next check can load them.
mimicking() {
    trap 'rmmod --force rdmaport_selftest rdmaport 2> /dev/null || true' EXIT
    load_modules ledger mimic="$1"
    ("${@:2}")
    unload_modules
}

cards() {
    local card rxe siw siw6=$LAB_ADDR6
    rxe=$(address_of rxe) siw=$(address_of siw)
    if [[ $siw != "$LAB_ADDR" ]]; then siw6=fd00:1::1; fi
    check "swiotlb: memory beyond 256 KiB is mapped" mimicking swiotlb selftest linux large "$LAB_ADDR"
    check "mlx5: the stated queue depth can be had" mimicking mlx5 selftest linux deepest "$rxe"
    for card in cxgb4 irdma qedr erdma; do
        check "$card: Read depths, refusals, flushes and both families" mimicking $card iwarp_card "$siw" "$siw6"
    done
}

echo_for_ever() {
    open_session
    tell serve "$1" "$LAB_ADDR:$2"
    tell ping "$1" "$LAB_ADDR:$2" 20000 1000000000 2
}

# every_loop_is_busy COUNT. The removal case's own session has an idle loop besides.
every_loop_is_busy() {
    (($(grep -lE '^wr_(receives|reads) [0-9]{2}' /sys/kernel/debug/rdmaport/loops/* | wc -l) == $1))
}

removal_under_load() {
    local protocol port=7100
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do
        start "$protocol" echo_for_ever "$protocol" $((port++))
        await_output "$protocol" "listening on"
    done
    start removal selftest linux removal "$LAB_ADDR"
    eventually every_loop_is_busy $((${#KERNEL_PROTOCOLS[@]} + 1))
    within 60 rdma link delete "$LAB_DEVICE_NAME"
    echo 1 > /sys/module/rdmaport_selftest/parameters/device_deleted
    finish removal
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do expect 1 "error " finish "$protocol"; done
    counter_exceeds devices_removed 0
}

device_comes_back() {
    add_device "${LAB_DEVICE%+*}" "$LAB_NETDEV"
    open_session
    tell serve cm 0.0.0.0:7003
    within 60 rdma link delete "$LAB_DEVICE_NAME"
    add_device "${LAB_DEVICE%+*}" "$LAB_NETDEV"
    tell ping cm "$LAB_ADDR:7003" 5001 3 1
}

watched() { [[ $(dmesg | sed -n "s/.*watch: $1 //p" | xargs) == "$2" ]]; }

late_device_is_watched() {
    start watch selftest linux watch "$LAB_ADDR"
    eventually watched "$LAB_DEVICE_NAME" "added up"
    ip link add late type dummy
    rdma link add late0 type rxe netdev late
    eventually watched late0 added
    ip link set late up
    eventually watched late0 "added up"
    rdma link delete late0
    finish watch
    watched late0 "added up down removed"
    ip link delete late
}

guest() {
    local name
    cards
    require "the modules load" load_modules ledger
    for name in os provider threads traffic; do check "the $name suite passes in the kernel" suite $name; done
    check "only allocated memory can be mapped" selftest linux mapping "$LAB_ADDR"
    check "callbacks and work items cannot start I/O" selftest linux no_io "$LAB_ADDR"
    check "vmalloc memory is sent, written, read and exposed" selftest linux scattered "$LAB_ADDR"
    check "so are scatterlists, bio_vecs and arrays of pages" selftest linux native_lists "$LAB_ADDR"
    check "and a process's pages, within its rights and limit" selftest linux user_pages "$LAB_ADDR"
    check "a key is useless on another connection" selftest linux foreign_key "$LAB_ADDR"
    check "also where they share receives, on siw" selftest linux foreign_key_shared "$(address_of siw)"
    check "a late Write misses when its key has come round" selftest linux late_write "$LAB_ADDR"
    check "the stated queue depth can be had" selftest linux deepest "$LAB_ADDR"
    check "each direction has its own Read depth" selftest linux read_depths "$LAB_ADDR"
    check "a silent host holds up no other connection" selftest linux silent_host "$(address_of siw)"
    check "nor does an abandoned handshake" selftest linux abandoned "$(address_of siw)"
    check "siw's close reports Sends that never arrived" selftest linux undelivered "$(address_of siw)"
    check "siw notices a dead host on an idle connection" selftest linux dead_host "$(address_of siw)"
    check "retry timers reach the queue pair" selftest linux timers "$(address_of rxe)"
    check "a device and its port are reported as they come and go" late_device_is_watched
    check "an interrupt is not on the loop" selftest linux interrupt "$LAB_ADDR"
    check "the IPv6 wildcard serves both families" both_families "$LAB_ADDR" "$LAB_ADDR6"
    check "a listener on 127.0.0.1 refuses the fabric" loopback_stays_private
    check "the example runs as a module" example
    for name in "${KERNEL_PROTOCOLS[@]}"; do
        check "$name: one loop serves rxe and siw at once" two_devices "$name"
        check "$name: the kernel calls a process" kernel_to_process "$name"
        check "$name: a process calls the kernel" process_to_kernel "$name"
    done
    check "deleting the device under load fails every request" removal_under_load
    check "a wildcard listener serves a new device" device_comes_back
    note "$(ledger syncs) syncs, $(counter mem_maps) mappings, $(counter wr_exposures) exposures"
    check "the ledger balances and the modules unload" unload_modules
    require "the normal build loads" load_modules
    check "a loop pins it, and shows its counters" a_loop_pins_the_module
    check "it moves scattered memory" selftest linux scattered "$LAB_ADDR"
    check "it unloads" unload_modules
}

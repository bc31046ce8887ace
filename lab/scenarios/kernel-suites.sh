# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: rdmaport.ko behind bounce buffers: the suites, the example, a process as peer, and device removal
# lab-runs: 6.1/rxe+siw 6.1/siw+rxe 6.12/rxe+siw 6.12/siw+rxe
# lab-quick: 6.1/siw+rxe 6.12/rxe+siw
source "$LAB_HERE/kernel.bash"

prepare() { build_modules tests; }

suite() {
    local line status=0
    selftest contract "$1/" "$LAB_ADDR" "$LAB_SECOND_ADDR" > "$1.out" || status=$?
    while read -r line; do
        echo "$line"
        case $line in
        "contract: SKIP "*) skip "${line#contract: SKIP }" "$LAB_DEVICE_NAME" ;;
        "contract: "[0-9]*) note "$1: ${line#contract: }" ;;
        esac
    done < "$1.out"
    return "$status"
}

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

kernel_to_process() {
    start server rdmaport serve "$1" "$LAB_ADDR:0" --provider verbs
    await_output server "listening on ([^ ]*) via verbs"
    local address=${BASH_REMATCH[1]}
    open_session
    kernel_pings "$1" "$address"
    close_session
    stop server
}

process_to_kernel() {
    local bytes listening
    open_session
    listening=$(tell serve "$1" "$LAB_ADDR:0")
    [[ $listening =~ on\ ([^ ]*) ]]
    for bytes in $(sizes_for "$1"); do
        within 60 rdmaport ping "$1" "${BASH_REMATCH[1]}" -c 3 -s "$bytes" --provider verbs --timeout 60
    done
}

# rdma_cm itself would let any address through to a listener on 127.0.0.1.
loopback_stays_private() {
    open_session
    tell serve cm 127.0.0.1:7002
    expect 1 "error (rejected|refused)" tell ping cm "$LAB_ADDR:7002" 40 1 1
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

guest() {
    local name
    require "the modules load" load_modules ledger
    for name in os provider traffic; do check "the $name suite passes in the kernel" suite $name; done
    check "only allocated memory can be mapped" selftest linux mapping "$LAB_ADDR"
    check "callbacks and work items cannot start I/O" selftest linux no_io "$LAB_ADDR"
    check "vmalloc memory is sent, written, read and exposed" selftest linux scattered "$LAB_ADDR"
    check "a key is useless on another connection" selftest linux foreign_key "$LAB_ADDR"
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

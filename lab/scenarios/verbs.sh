# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: processes on rdma-core: the contract suites, serve, ping, rping, memlock, device removal, two devices
# lab-runs: 6.1/rxe 6.1/siw 6.12/rxe 6.12/siw
# lab-quick: 6.1/siw 6.12/rxe
source "$LAB_HERE/echo.bash"

TESTS=$LAB_BUILD/tests/verbs/verbs_lab_test

# suite PREFIX ADDRESS...
suite() {
    local status=0
    "$LAB_BUILD/tests/contract/rdmaport-contract" verbs "${@:2}" --only "$1" > suite.out || status=$?
    grep -v PASS suite.out
    note "$1 $(tail -n 1 suite.out)"
    return "$status"
}

group() { expect 0 "OK \([0-9]+ tests, [1-9]" within 300 "${@:2}" "$TESTS" -v -sg "$1"; }

# under_memlock KIB COMMAND...
under_memlock() {
    ulimit -l "$1"
    "${@:2}" setpriv --bounding-set -ipc_lock
}

memlock_message() {
    ulimit -l 64
    expect 1 "ulimit -l. is 64 KiB" setpriv --bounding-set -ipc_lock rdmaport ping cm "$LAB_ADDR" -s 1048576
}

# The kernel would load the module again on demand.
without_tcp_diag() {
    loader=$(< /proc/sys/kernel/modprobe)
    trap 'echo "$loader" > /proc/sys/kernel/modprobe' EXIT
    echo /bin/false > /proc/sys/kernel/modprobe
    rmmod tcp_diag
    rdmaport ping cm "$LAB_ADDR" -c 1 > out 2>&1 || true
    cat out
    grep -q "cannot be read without .* tcp_diag" out
}

two_devices() {
    add_dummy d1 10.0.1.1 fd00:1::1
    if [[ $LAB_DEVICE == rxe ]]; then add_device siw d1; else add_device rxe d1; fi
    local name
    for name in provider/one_loop_serves traffic/{cm,rpc,rds}; do
        "$LAB_BUILD/tests/contract/rdmaport-contract" verbs "$LAB_ADDR" 10.0.1.1 --only "${name}_two_devices" | tee out
        grep -q "1 passed" out
    done
}

guest() {
    add_dummy plain 10.0.9.1 fd00:9::1
    ip address add fe80::1/64 dev "$LAB_NETDEV" nodad

    check "info lists the device" expect 0 "$LAB_DEVICE_NAME" rdmaport info
    check "the provider suite" suite provider/ "$LAB_ADDR"
    check "the traffic suite" suite traffic/ "$LAB_ADDR"
    check "addresses, and what auto picks" group address
    check "ids outlive loops and handshakes" group lifetime
    if [[ $LAB_DEVICE == siw ]]; then check "slow links, lost messages and silent hosts" group siw; fi
    check "a failed registration is explained" under_memlock 64 group memlock
    check "a key serves one connection, and memory serves many" under_memlock 8192 group domain

    start_echo_servers
    use_echo_servers "$LAB_ADDR"
    check "ping names the locked-memory limit" memlock_message
    if [[ $LAB_DEVICE == siw ]]; then check "a kernel without tcp_diag is noticed" without_tcp_diag; fi
    stop_echo_servers

    check "deleting the device fails every request, and finishes" group removal
    check "one loop serves rxe and siw at once" two_devices
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: software iWARP in rdmaport.ko, with no rxe or siw: the suites, processes, bad frames, loans and unloading
# lab-runs: 6.1/iwarp 6.12/iwarp newest/iwarp
source "$LAB_HERE/kernel.bash"

NEAR_ADDR=10.0.3.1 FAR_ADDR=10.0.3.2

prepare() { build_modules tests; }

no_port_is_open() { equal "" "$(ss -Hltn)"; }

opens_no_port_unasked() {
    modprobe rdma_cm
    expect 1 "Invalid" insmod "$KERNEL_BUILD/rdmaport.ko" provider=tcp
    insmod "$KERNEL_BUILD/rdmaport.ko"
    insmod "$KERNEL_BUILD/selftest/rdmaport_selftest.ko"
    open_session
    expect 0 "via ib_core" tell serve cm 0.0.0.0
    no_port_is_open
    close_session
    unload_modules
}

has_no_rdma_driver() { [[ ! -d /sys/module/siw && ! -d /sys/module/rdma_rxe ]]; }

offences() {
    open_session
    tell target "$LAB_ADDR:7300"
    IWARP_TARGET=$LAB_ADDR:7300 expect 0 "OK \(2 tests, 2 ran" within 120 "$LAB_BUILD/tests/iwarp/iwarp_offender"
}

# A second namespace behind a link with jumbo frames, so that a route is not loopback's.
add_far_side() {
    modprobe veth
    ip netns add far
    ip link add near mtu 9000 type veth peer name far mtu 9000 netns far
    ip -batch - <<< "address add $NEAR_ADDR/24 dev near"$'\n'"link set near up"
    ip -n far -batch - <<< "address add $FAR_ADDR/24 dev far"$'\n'"link set far up"
    # shellcheck disable=SC2016 # The inner shell expands it.
    start far nsenter --net=/run/netns/far bash -ec 'exec 3<> /sys/kernel/debug/rdmaport_selftest
        for protocol; do echo "serve $protocol 0.0.0.0" >&3; done; echo serving; exec sleep infinity' - "${KERNEL_PROTOCOLS[@]}"
    await_output far serving
    no_port_is_open
}

calls_the_far_side() {
    local protocol placed
    equal 0 "$(counter iwarp_loans)"
    placed=$(counter iwarp_bytes_placed_directly)
    open_session
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do kernel_pings "$protocol" $FAR_ADDR; done
    placed=$(($(counter iwarp_bytes_placed_directly) - placed))
    note "$(counter iwarp_loans) loans, $placed bytes received in place"
    counter_exceeds iwarp_loans 0
    # RPC has moved 1 MiB three times, both ways. RDS's fragments are too small to count on.
    ((placed > 5 << 20))
}

survives_loss() {
    modprobe sch_netem
    tc qdisc add dev near root netem loss 3%
    tc -n far qdisc add dev far root netem loss 3%
    expect 0 "^8 echoes" selftest ping rpc $FAR_ADDR 1048576 8 2
    tc qdisc del dev near root
    tc -n far qdisc del dev far root
}

remove_far_side() {
    stop far || true
    ip netns delete far
}

# The callers stay connected until the module has gone.
unloads_under_callers() {
    selftest linux every_state "$LAB_ADDR"
    open_session
    tell serve cm "$LAB_ADDR:7301"
    call_and_linger "$LAB_ADDR" 7301
    close_session
    unload_modules
    no_port_is_open
}

guest() {
    local name
    check "without provider=iwarp, a listener opens no TCP port" opens_no_port_unasked
    require "the modules load" load_modules ledger
    check "loading opens no port" no_port_is_open
    for name in provider threads traffic; do check "the $name suite passes in the kernel" suite $name; done
    check "vmalloc memory is sent, written, read and exposed" selftest linux scattered "$LAB_ADDR"
    check "a key is useless on another connection" selftest linux foreign_key_shared "$LAB_ADDR"
    check "a silent host holds up no other connection" selftest linux silent_host "$LAB_ADDR"
    check "a close reports Sends that never arrived" selftest linux undelivered "$LAB_ADDR"
    check "a dead host is noticed on an idle connection" selftest linux dead_host "$LAB_ADDR"
    check "the IPv6 wildcard serves both families" both_families "$LAB_ADDR" "$LAB_ADDR6"
    for name in "${KERNEL_PROTOCOLS[@]}"; do
        check "$name: the kernel calls a process" kernel_to_process "$name"
        check "$name: a process calls the kernel" process_to_kernel "$name"
    done
    check "each malformed frame costs only its connection" offences
    require "servers listen in another namespace, and only there" add_far_side
    check "pages are lent across a link, never on loopback, and received in place" calls_the_far_side
    check "lent pages are sent again intact after a loss" survives_loss
    check "a Write completes only when TCP has let go of it" selftest linux loan $NEAR_ADDR
    check "the other namespace goes" remove_far_side
    check "the ledger balances and the modules unload, with connections in every state" unloads_under_callers
    check "neither rxe nor siw was loaded" has_no_rdma_driver
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: a loop's ids live in its network namespace, which it holds and then lets die
# lab-runs: 6.1/rxe newest/rxe
source "$LAB_HERE/kernel.bash"

# The two ends of a veth pair: in the initial namespace, and in `blue`.
OUTER=10.7.0.1
INNER=10.7.0.2

prepare() { build_modules tests; }

in_blue() { nsenter --net=/run/netns/blue "$@"; }

make_namespace() {
    ip netns add blue
    ip link add outer type veth peer name inner netns blue
    configure_link outer 1500 $OUTER fd00:7::1
    in_blue ip -batch - <<< "link set lo up"$'\n'"link set inner up"$'\n'"address add $INNER/24 dev inner"
    rdma link add outer0 type rxe netdev outer
    in_blue rdma link add inner0 type rxe netdev inner
}

# The loop is made and called from the initial namespace, as by a work item.
open_blue_session() {
    local namespace
    open_session
    exec {namespace}< /run/netns/blue
    tell namespace $namespace
    exec {namespace}<&-
}

# A command whose loop is made by a process in `blue`.
blue_selftest() {
    # shellcheck disable=SC2016
    in_blue bash -c 'source "$LAB_HERE/kernel.bash"; selftest "$@"' - "$@"
}

addresses_are_separate() {
    expect 0 "listening on $INNER" "$@" serve cm $INNER:7000
    expect 1 "error address_not_local" "$@" serve cm "$LAB_ADDR:7000"
    expect 1 "error address_not_local" selftest serve cm $INNER:7000
}

named_namespace() {
    open_blue_session
    addresses_are_separate tell
}

ports_are_separate() {
    open_session
    tell serve cm 0.0.0.0:7001
    expect 1 "error address_in_use" selftest serve cm 0.0.0.0:7001
    expect 0 "listening on" blue_selftest serve cm 0.0.0.0:7001
}

routes_are_separate() {
    open_session
    tell serve cm "$LAB_ADDR:7002"
    tell ping cm "$LAB_ADDR:7002" 40 1 1
    expect 1 "error unreachable" blue_selftest ping cm "$LAB_ADDR:7002" 40 1 1
}

# both_ways PROTOCOL PROVIDER
both_ways() {
    local outer
    open_session
    outer=$SESSION
    tell serve "$1" $OUTER:7003
    open_blue_session
    tell serve "$1" $INNER:7004
    expect 0 "^3 echoes, 15003 bytes verified via $2" tell ping "$1" $OUTER:7003 5001 3 2
    SESSION=$outer
    expect 0 "^3 echoes, 15003 bytes verified via $2" tell ping "$1" $INNER:7004 5001 3 2
}

siw_is_refused() {
    in_blue ip -batch - <<< "link add d7 up type dummy"$'\n'"address add 10.8.0.1/24 dev d7"
    modprobe siw
    in_blue rdma link add siw7 type siw netdev d7
    expect 1 "error unsupported.*siw7.*namespace" blue_selftest serve cm 10.8.0.1:7005
    expect 1 "error unsupported.*siw7.*namespace" blue_selftest serve cm 0.0.0.0:7005
    expect 1 "error unsupported.*siw7.*namespace" blue_selftest ping cm 10.8.0.1:7005 40 1 1
    equal "" "$(ss -Hltn)"
    rdma link delete siw7
}

has_gone() { [[ ! -e /sys/class/net/$1 ]]; }

# A veth pair goes with the namespace of either end. Namespaces die in order, so `green` shows when `blue` would have.
held_until_the_loop_goes() {
    ip netns add green
    ip link add witness type veth peer name inner netns green
    open_blue_session
    ip netns delete blue
    ip netns delete green
    eventually has_gone witness
    expect 0 "listening on $INNER" tell serve cm $INNER:7006
    close_session
    eventually has_gone outer
}

guest() {
    local name
    require "a second namespace has its own device" make_namespace
    require "the modules load" load_modules ledger
    check "a loop takes its creator's namespace" addresses_are_separate blue_selftest
    check "or the one that is named" named_namespace
    check "each namespace has its own ports" ports_are_separate
    check "and its own routes" routes_are_separate
    for name in "${KERNEL_PROTOCOLS[@]}"; do
        if [[ $LAB_KERNEL == newest ]]; then
            check "$name: between two namespaces over rxe" both_ways "$name" ib_core
        else
            skip "$name: between two namespaces over rxe" "this kernel's rxe routes in the initial namespace"
        fi
    done
    check "siw, whose sockets would stray, is refused" siw_is_refused
    check "a loop holds its namespace, and then lets it die" held_until_the_loop_goes
    check "the ledger balances and the modules unload" unload_modules
}

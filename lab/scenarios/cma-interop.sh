# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# The guest runs rdma-core's programs and the peer runs ours. Those programs spin, so each end has its own machine.
# lab-about: ucmatose, udaddy and mckey against our connection manager in a process, both ways
# lab-runs: 6.1/rxe 6.12/rxe
# lab-timeout: 240
source "$LAB_HERE/echo.bash"

GROUP=239.0.0.77
UDADDY_PORT=7174 # it has no option for another
DONE="data transfers complete.*return status 0"

ours() { within 40 "$LAB_BUILD/tests/interop/interop_peer" "$@"; }
stock() { within 40 stdbuf -oL "$@"; }

# we_wait STEP ARGUMENTS... and we_begin STEP ARGUMENTS...: our end of one step, as the first to start or the second.
we_wait() {
    start ours ours "${@:2}"
    await_output ours "interop: ready"
    signal "$1"
    finish ours
}

we_begin() {
    await "$1"
    ours "${@:2}"
}

stock_begins() {
    await "$1"
    expect 0 "$DONE" stock "${@:2}"
}

# stock_listens STEP PORT PROGRAM...
stock_listens() {
    start stock stock "${@:3}" -b "$LAB_ADDR"
    eventually cm_listens_on "$2"
    signal "$1"
    expect 0 "$DONE" finish stock
}

mckey_receives() {
    start stock stock mckey -m "$GROUP" -b "$LAB_ADDR"
    await_output stock "joined"
    signal "$1"
    expect 0 "$DONE" finish stock
}

guest() {
    check "ucmatose as client" stock_begins 1 ucmatose -s "$LAB_PEER_ADDR" -p 7001
    check "ucmatose as server" stock_listens 2 7002 ucmatose -p 7002
    check "udaddy as client" stock_begins 3 udaddy -s "$LAB_PEER_ADDR"
    check "udaddy as server" stock_listens 4 $UDADDY_PORT udaddy
    # mckey destroys its queue pair without waiting for its Sends. At idle priority, rxe's worker gets to them first.
    check "mckey as sender" stock_begins 5 chrt --idle 0 mckey -m "$GROUP" -b "$LAB_ADDR" -s
    check "mckey as receiver" mckey_receives 6
}

peer() {
    check "we serve ucmatose" we_wait 1 ucmatose-server "$LAB_ADDR:7001"
    check "we call ucmatose" we_begin 2 ucmatose-client "$LAB_ADDR" "$LAB_PEER_ADDR:7002"
    check "we serve udaddy" we_wait 3 udaddy-server "$LAB_ADDR:$UDADDY_PORT"
    check "we call udaddy" we_begin 4 udaddy-client "$LAB_ADDR" "$LAB_PEER_ADDR:$UDADDY_PORT"
    check "we receive from mckey" we_wait 5 mckey-receiver "$LAB_ADDR" "$GROUP"
    check "we send to mckey" we_begin 6 mckey-sender "$LAB_ADDR" "$GROUP"
}

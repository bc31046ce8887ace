# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: serve, ping and rping on rdma-core between two machines, and a peer that dies
# lab-runs: 6.1/siw 6.12/rxe
source "$LAB_HERE/echo.bash"

has_connection() { [[ $(rdma resource show cm_id) == *"state CONNECT "* ]]; }

guest() {
    start_echo_servers
    signal listening
    await pinged
    stop_echo_servers

    require "a server to kill listens" serve doomed verbs cm "$LAB_ADDR"
    signal doomed
    check "the endless ping arrives" eventually has_connection
    stop doomed KILL
}

endless_ping_fails() {
    await doomed
    # A killed process may lose its memory before its queue pair, which its peer hears of as a fault.
    expect 1 "closed|lost|rejected|reported a fault" within 120 rdmaport ping cm "$LAB_PEER_ADDR" -c 100000000 --timeout 100
}

peer() {
    require "the servers are up" await listening
    use_echo_servers "$LAB_PEER_ADDR"
    signal pinged
    check "ping reports the death of its server" endless_ping_fails
}

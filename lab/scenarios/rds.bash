# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Our RDS in `guest`, against stock rds_rdma in `peer`, which takes the CM port on every address of its own guest.
# The scenario defines start_agent LOCAL FIRST_CALL, agent_said TEXT and finish_agent.

# agent_round NAME LOCAL FIRST_CALL [COMMAND...]
agent_round() {
    start_agent "$2" "$3"
    require "$1: the agent listens" eventually agent_said listening
    if [[ -n $3 ]]; then require "$1: we connect, and Linux answers a ping" eventually agent_said "answered a ping"; fi
    signal "$1"
    "${@:4}"
    await "$1-over"
    require "$1: the agent ends with no leak" finish_agent
}

# rxe's management queue pair ends for good at its first packet that the interface refuses, as it does while it is down
# or gets another qdisc. So the qdisc is added before any traffic, and later only changed.
# set_loss add|change PERCENT
set_loss() { tc qdisc "$1" dev "$LAB_NETDEV" root netem limit 100000 loss "$2%"; }

# The link loses everything, for longer than the devices go on retrying.
cut_link() {
    set_loss change 100
    signal "$LAB_SIDE-cut"
    await guest-cut
    await peer-cut
    nap 4
    set_loss change 0
}

# The interface comes up first: while it is down, sent packets stay in its ring, and each pins its queue pair.
bounce_interface_and_device() {
    echo 1 > "/proc/sys/net/ipv6/conf/$LAB_NETDEV/keep_addr_on_down"
    ip link set "$LAB_NETDEV" down
    nap 1
    ip link set "$LAB_NETDEV" up
    within 60 rdma link delete "$LAB_DEVICE_NAME"
    add_device "$LAB_DEVICE" "$LAB_NETDEV"
}

make_outages() {
    await peer-cut
    cut_link
    await bounce
    bounce_interface_and_device
}

run_agent() {
    require "the link can be cut" set_loss add 0
    require "Linux is ready" await linux-ready
    agent_round "we connect" "$LAB_ADDR" "$LAB_PEER_ADDR"
    agent_round "Linux connects" "$LAB_ADDR" "" check "our link goes down and up" make_outages
    agent_round IPv6 "$LAB_ADDR6" ""
    require "Linux echoes" await linux-echoes
    check "ping rds succeeds again and again, while Linux takes down and redials each connection" pings_in_a_row
    signal pings-over
}

pings_in_a_row() {
    for _ in 1 2 3 4 5 6; do within 60 rdmaport ping rds "$LAB_PEER_ADDR" -c 1 --timeout 30; done
}

drive() { within 90 "$LAB_BUILD/tests/rdsv3/rds-linux-peer" "${ENDS[@]}" "$@"; }
latest_connect_was() { [[ $(dmesg | grep 'conn connected' | tail -n 1) == *"$1 conn connected"*"version 3.1" ]]; }

# survives_outage COMMAND...
survives_outage() {
    start stream drive outage
    await_output stream streaming
    "$@"
    finish stream
}

# linux_round NAME Active|Passive
linux_round() {
    require "$1: the agent is up" await "$1"
    require "$1: ping both ways" drive ping
    check "$1: Linux's end is $2, version 3.1, without credits" latest_connect_was "$2"
    check "$1: 0 bytes to 1 MiB" drive sizes
    check "$1: Linux reads and writes our memory" drive linux-rdma
    check "$1: we read and write Linux's memory" drive agent-rdma both-extensions
}

end_round() {
    check "$1: the agent quits" drive quit
    signal "$1-over"
}

drive_from_linux() {
    require "the link can be cut" set_loss add 0
    require "rds_rdma loads" modprobe rds_rdma
    signal linux-ready
    ENDS=("$LAB_ADDR" "$LAB_PEER_ADDR")

    linux_round "we connect" Passive
    check "200 ports on each side" drive ports
    check "our port congests, and recovers" drive agent-congested
    check "Linux sends past our overflow limit, and loses nothing" drive agent-overflowed
    check "Linux's port congests, and recovers" drive linux-congested
    check "echoes come once and in order across resets" drive resets
    end_round "we connect"

    # To Linux, this is a peer that has restarted.
    linux_round "Linux connects" Active
    check "echoes survive a link that goes down and up" survives_outage cut_link
    check "echoes survive our interface and device going and coming back" survives_outage signal bounce
    end_round "Linux connects"

    ENDS=("$LAB_ADDR6" "$LAB_PEER_ADDR6")
    linux_round IPv6 Active
    end_round IPv6

    start echo "$LAB_BUILD/tests/rdsv3/rds-linux-peer" "$LAB_ADDR" "$LAB_PEER_ADDR" serve-echo
    require "Linux echoes on port 4000" await_output echo echoing
    signal linux-echoes
    await pings-over
    stop echo || true
}

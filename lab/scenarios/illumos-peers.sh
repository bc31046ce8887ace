# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: RPC, RDS and the connection manager against illumos's own rpcib, rdsv3 and sol_ofs, in a second guest
# lab-runs: illumos illumos/1cpu
# lab-modules: rdmaport rdmaport_rpc rdmaport_rds softhca lab_ours lab_native
# lab-peer-drivers: rpcib rdsv3
# lab-timeout: 900
# lab-allow: rpcib already serves kernel RPC

# guest() drives both guests. A function below takes the two ends in the order of their roles.
declare -rA ADDRESS=([ours]=192.0.2.1 [native]=192.0.2.2)
declare -rA WHOSE=([ours]=our [native]="illumos's")
readonly RDS_PORT=4040 CM_PORT=7000 MIB=1048576 EEXIST=17
readonly SIZES=(0 1 100 511 900 953 1000 1023 1024 1025 4095 4096 4097 32768 100003 $((MIB - 1)) "$MIB")

ours() { ask "$@"; }
native() { ask_peer "$@"; }

# figure NAME END STEP...
figure() { "${@:2}" | sed -n "s/^$1 = //p"; }

set_up() {
    ask attach /softhca@0,0
    ask attach /softhca@0,1
    ask ipoib ib0 /softhca@0,0/ibport@1,0,ipib "${ADDRESS[$1]}"
    load "lab_$1"
    ask peer_start
}

# rpc_echoes CLIENT SERVER CHUNKS CLIENTS_COUNTER SERVERS_COUNTER: our end's counter must show such chunks.
rpc_echoes() {
    local counter=$4 before
    if [[ $2 == ours ]]; then counter=$5; fi
    before=$(figure "$counter" ours counters)
    "$1" rpc_echo "${ADDRESS[$2]}" "$3" "${SIZES[@]}"
    (($(figure "$counter" ours counters) > before))
}

rpc() {
    local title="RPC: ${WHOSE[$1]} client, ${WHOSE[$2]} server"
    check "$title, listening" "$2" rpc_serve "${ADDRESS[$2]}"
    check "$title, Read and Write chunks to 1 MiB" rpc_echoes "$@" read+write rpc_read_chunks rpc_write_chunks
    check "$title, Read and Reply chunks to 1 MiB" rpc_echoes "$@" read+reply rpc_read_chunks rpc_long_replies
    check "$title, long calls and Reply chunks to 1 MiB" rpc_echoes "$@" long+reply rpc_long_calls rpc_long_replies
}

# datagrams SENDER RECEIVER BYTES COUNT
datagrams() {
    echo "$4 of $3 bytes"
    "$1" rds_send "${ADDRESS[$2]}" $RDS_PORT "$3" "$4"
    "$2" rds_receive "$3" "$4"
}

every_size() {
    local bytes
    for bytes in "${SIZES[@]}"; do datagrams "$@" "$bytes" 1; done
}

rds_ping() {
    "$1" rds_send "${ADDRESS[$2]}" 0 0 1
    "$1" rds_receive 0 1
}

congestion() {
    local sent
    sent=$(figure sent "$1" rds_congest "${ADDRESS[$2]}" 65536)
    "$2" rds_receive 65536 "$sent"
    datagrams "$@" 100 1
}

all_is_acknowledged() { [[ $(figure unacknowledged ours rds_connection) == 0 ]]; }

# reconnection SENDER RECEIVER EVENTS: our end drops the connection after that many sends or arrivals.
reconnection() {
    local connects
    connects=$(figure connects ours rds_connection)
    ours set ours_rds_reset_after "$3"
    datagrams "$1" "$2" 20000 80
    rds_ping "$1" "$2"
    "$2" rds_is_empty
    (($(figure connects ours rds_connection) > connects))
}

# rdma USER OWNER read|write BYTES: the owner's region starts with payload 1, and the user's with payload 2.
rdma() {
    "$2" rds_rdma "${ADDRESS[$1]}" offer "$4" 1
    "$1" rds_receive 1 1
    "$1" rds_rdma "${ADDRESS[$2]}" "$3" "$4" 2
    "$2" rds_receive 1 1
    if [[ $3 == read ]]; then "$1" rds_region_holds "$4" 1; else "$2" rds_region_holds "$4" 2; fi
}

transfers() {
    local bytes
    for bytes in 1 5000 $((MIB - 4096)); do rdma "$@" "$bytes"; done
}

rds() {
    local title="RDS: from ${WHOSE[$1]} socket to ${WHOSE[$2]} socket"
    check "$title, a ping" rds_ping "$@"
    check "$title, 0 bytes to 1 MiB" every_size "$@"
    check "$title, 1,000 datagrams in order" datagrams "$@" 1000 1000
    check "$title, a port congests and recovers" congestion "$@"
    check "$title, each datagram once across a reconnection" reconnection "$@" 10
    check "$title, RDMA Reads" transfers "$@" read
    check "$title, RDMA Writes" transfers "$@" write
}

restart_our_node() {
    eventually all_is_acknowledged
    ours rds_close
    ours rds_open "${ADDRESS[ours]}" $((2 * MIB))
    datagrams native ours $MIB 1
    datagrams ours native 100 3
    eventually all_is_acknowledged
}

dial() { "$1" cm_connect "${ADDRESS[$1]}" "${ADDRESS[$2]}" "$3" hello; }

forget() {
    ours cm_forget
    native cm_forget
}

# conversation CLIENT SERVER CLOSER
conversation() {
    dial "$1" "$2" $CM_PORT
    expect 0 "request: hello" "$2" cm_await request
    "$2" cm_accept welcome
    expect 0 "established: welcome" "$1" cm_await established
    "$2" cm_await established
    "$1" cm_send question
    expect 0 "message: question" "$2" cm_await message
    "$2" cm_send answer
    expect 0 "message: answer" "$1" cm_await message
    "$3" cm_disconnect
    "$1" cm_await disconnected
    "$2" cm_await disconnected
    forget
}

rejection() {
    dial "$@" $CM_PORT
    "$2" cm_await request
    "$2" cm_reject sorry
    expect 0 "rejected: sorry" "$1" cm_await rejected
    forget
}

refusal() {
    dial "$@" $((CM_PORT + 1))
    "$1" cm_await refused
    forget
}

cm() {
    local title="CM: ${WHOSE[$1]} client, ${WHOSE[$2]} server"
    check "$title, listening" "$2" cm_listen "${ADDRESS[$2]}" $CM_PORT
    check "$title, private data and messages, until the client closes" conversation "$@" "$1"
    check "$title, the same until the server closes" conversation "$@" "$2"
    check "$title, a rejection with its data" rejection "$@"
    check "$title, a port with no listener" refusal "$@"
}

adapters_advise() {
    expect $EEXIST "exclude: drv/rpcib" native modload misc/rdmaport_rpc
    expect 0 "rem_drv rdsv3" native modload socketmod/rdmaport_rds
}

guest() {
    require "our guest has an address on IPoIB" set_up ours
    require "illumos's guest is ready" await ready
    rpc native ours
    rpc ours native
    require "RDS: our socket opens" ours rds_open "${ADDRESS[ours]}" $((2 * MIB))
    require "RDS: illumos's socket opens" native rds_open "${ADDRESS[native]}" $((2 * MIB))
    rds ours native
    rds native ours
    check "RDS: illumos's node connects to ours after a restart" restart_our_node
    cm ours native
    cm native ours
    check "beside rpcib and rdsv3, our adapters say what to do" adapters_advise
    require "our end stops" ours peer_stop
    check "it unloads, and leaves no buffer" unload lab_ours
    check "the library unloads, and leaves no buffer" unload rdmaport
}

attach_clients() {
    ask link_udp
    ask attach /ib/rpcib@0
    ask attach /ib/rdsv3@0
}

peer() {
    require "illumos's guest has an address on IPoIB" set_up native
    require "rpcib and rdsv3 attach" attach_clients
    signal ready
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For scenarios with our AF_RDS modules. The steps of rds_calls are in lab/illumos/programs/rds_calls/main.c.
# A Linux guest needs kernel.bash too.

# In prepare().
build_rds_calls() {
    gcc -O1 -Wall -Wextra -Werror -I"$LAB_ROOT" -o "$LAB_WORK/rds_calls" "$LAB_ROOT"/lab/illumos/programs/rds_calls/*.c
}

# load_rds [PARAMETER...], on Linux, after rdmaport.ko
# shellcheck disable=SC2120
load_rds() { insmod "$KERNEL_BUILD/rds/rdmaport_rds.ko" "$@"; }

linux_calls() { within 120 "$LAB_WORK/rds_calls" "$LAB_ADDR" "$LAB_PEER_ADDR" "$@"; }
illumos_calls() { ask run rds_calls "$LAB_ADDR" "$LAB_PEER_ADDR" "$@"; }

# run_qperf ARGUMENT...: against the peer. Its server names a TCP port before it listens there, so a quick client is
# refused before it has made an RDS socket. Only that is tried again.
run_qperf() {
    local output status try
    for try in {1..10}; do
        status=0
        output=$(within 60 qperf "$LAB_PEER_ADDR" "$@" 2>&1) || status=$?
        [[ $output == *"connect failed: Connection refused"* ]] || break
        echo "try $try: $output" >&2
    done
    echo "$output"
    return $status
}

# check_rds_alone linux_calls|illumos_calls
check_rds_alone() {
    check "AF_RDS: names, errors, peeking, cutting, pings and tables" "$1" basics
    check "AF_RDS: a port congests, and its recovery is monitored" "$1" congestion
    check "AF_RDS: a dead peer fills the send buffer, until that is cancelled" "$1" backlog
    check "AF_RDS: poll and recvmsg wait for a datagram, a signal or a timeout" "$1" waits
    check "AF_RDS: regions count as locked memory, and survive munmap and exit" "$1" memory
}

# check_rds_with TITLE COMMAND..., while the other guest serves
check_rds_with() {
    check "$1: echoes of 0 bytes to 1 MiB, and 300 in order" "${@:2}" echoes
    check "$1: the peer reads and writes a region" "${@:2}" rdma
}

linux_serves_rds() {
    load_rdmaport ledger
    load_rds
    linux_calls serve
}

linux_stops_rds() {
    linux_calls stop
    eventually rmmod rdmaport_rds
    rmmod rdmaport
}

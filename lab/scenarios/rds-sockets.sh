# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: PF_RDS programs on rdmaport_rds.ko, against itself and against Linux's rds_rdma
# lab-runs: 6.1/rxe 6.12/rxe 6.12/siw 6.12/iwarp newest/rxe
# lab-packages: qperf
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/afrds.bash"

CM_PORT=18634

prepare() {
    build_modules ledger rds external EXT="$LAB_ROOT/tests/rdsv3/lab/rds_agent"
    build_rds_calls
}

load_ours() {
    if [[ $LAB_DEVICE == iwarp ]]; then load_rds iwarp_addresses="$LAB_ADDR,$LAB_ADDR6"; else load_rds; fi
}

gives_way_to_stock() {
    modprobe rds
    expect 1 busy load_rds
    has_logged "modprobe -r rds_rdma rds_tcp rds"
    rmmod rds
}

is_not_loaded_unasked() { equal "" "$(modinfo -F alias "$KERNEL_BUILD/rds/rdmaport_rds.ko")"; }

refuses_unlisted() {
    load_rds iwarp_addresses="$LAB_ADDR6"
    expect 0 "not available" linux_calls bind
    equal "" "$(ss -Htln)"
    rmmod rdmaport_rds
}

# The server's socket is open meanwhile, and `basics` would find it in a table.
keeps_to_its_namespace() {
    # shellcheck disable=SC2016 # For the inner shell.
    expect 0 "not available" within 120 unshare -n sh -ec \
        'ip link set lo up; "$0" 127.0.0.1 "$1" basics; "$0" "$1" "$1" bind' "$LAB_WORK/rds_calls" "$LAB_ADDR"
}

start_servers() {
    start qperf qperf
    linux_calls serve
}

stop_servers() {
    stop qperf || true
    linux_calls stop
}

# start_agent LOCAL PEER
start_agent() {
    start agent "$LAB_BUILD/tests/rdsv3/rds-socket-agent" "$@"
    await_output agent listening
}

# drive LOCAL PEER STEP...
drive() { within 120 "$LAB_BUILD/tests/rdsv3/rds-linux-peer" "$@"; }

# qperf counts a failed call as an error, and goes on.
qperf_works() {
    local output
    output=$(run_qperf -t 1 -vvs "$1") || complain "$output"
    echo "$output"
    [[ $output =~ $2\ +=\ +[1-9] && $output != *_errors* ]]
}

# be_server TITLE
be_server() {
    require "$1: the agent listens" start_agent "$LAB_ADDR" "$LAB_PEER_ADDR"
    signal "$1 IPv4"
    await "$1 IPv4 over"
    check "$1: the agent ends" finish agent
    require "$1: it listens on IPv6" start_agent "$LAB_ADDR6" "$LAB_PEER_ADDR6"
    signal "$1 IPv6"
    await "$1 over"
    check "$1: it ends again" finish agent
}

# be_client TITLE
be_client() {
    local ends=("$LAB_ADDR" "$LAB_PEER_ADDR")
    require "$1: the server is up" await "$1 IPv4"
    check "$1: pings, 0 bytes to 1 MiB, and 200 ports" drive "${ends[@]}" ping sizes ports
    check "$1: each reads and writes the other's memory" drive "${ends[@]}" linux-rdma agent-rdma
    check "$1: each one's port congests, and recovers" drive "${ends[@]}" agent-congested linux-congested quit
    signal "$1 IPv4 over"
    check_rds_with "$1" linux_calls
    check "$1: qperf's rds_lat" qperf_works rds_lat latency
    check "$1: qperf's rds_bw" qperf_works rds_bw bw
    require "$1: the server is up on IPv6" await "$1 IPv6"
    check "$1: IPv6" drive "$LAB_ADDR6" "$LAB_PEER_ADDR6" ping sizes quit
    signal "$1 over"
}

check_atomics() {
    if [[ $LAB_DEVICE == siw ]]; then
        skip "fetch-and-add and compare-and-swap" "siw has no atomics"
    else
        check "fetch-and-add and compare-and-swap" linux_calls atomics
    fi
}

repeat_echoes() {
    until [[ -e enough ]]; do
        linux_calls echoes || return
        echo round
    done
}

# survives RECONNECTS COMMAND...: the fault takes at least that many.
survives() {
    local before
    before=$(counter rds_connects)
    rm -f enough
    start echoes repeat_echoes
    await_output echoes round
    "${@:2}"
    linux_calls echoes
    touch enough
    finish echoes
    (($(counter rds_connects) - before >= $1))
}

cut_link() {
    set_loss change 100
    nap 2
    set_loss change 0
}

reset_connections() { ss -K -tn "sport = :$CM_PORT or dport = :$CM_PORT"; }

check_faults() {
    check "a cut link under load loses nothing" survives 0 cut_link
    if [[ $LAB_DEVICE == iwarp ]]; then
        check "nor does a reset" survives 1 reset_connections
    else
        check "nor does the replacement of the device" survives 1 replace_device
    fi
}

# Of the drivers here, rds_rdma takes only rxe.
has_stock() { [[ $LAB_DEVICE == rxe ]]; }

guest() {
    require "the link can be cut" set_loss add 0
    require "the library loads" load_rdmaport ledger
    check "the module has no alias" is_not_loaded_unasked
    check "it refuses to load beside rds, and says what to do" gives_way_to_stock
    check "it refuses a list that is not of addresses" expect 1 "Invalid" load_rds iwarp_addresses=eth0
    if [[ $LAB_DEVICE == iwarp ]]; then check "nothing binds to an address that is not listed" refuses_unlisted; fi
    require "it loads" load_ours
    check_rds_alone linux_calls
    require "the servers start" start_servers
    check "it refuses to unload in use" expect 1 "in use" rmmod rdmaport_rds
    check "a network namespace has its own sockets and addresses" keeps_to_its_namespace

    be_client "ours to ours"
    check_atomics
    check "random calls" linux_calls random 1 3000
    check "echoes still come" linux_calls echoes
    check_faults
    signal ours-over
    if has_stock; then
        require "the library's agent is up" await library-agent
        check "echoes come once and in order across resets" drive "$LAB_ADDR" "$LAB_PEER_ADDR" resets both-extensions quit
        be_client "ours to stock"
        be_server "stock to ours"
    fi
    check "the servers end" stop_servers
    check "the modules unload, and the books balance" rmmod rdmaport_rds rdmaport
}

start_library_agent() {
    start agent insmod "$KERNEL_BUILD/rds_agent/rdmaport_rds_agent.ko" address="$LAB_ADDR"
    eventually has_logged "rds agent: listening"
}

switch_to_stock() {
    finish agent
    rmmod rdmaport_rds_agent rdmaport
    modprobe rds_rdma
    start_servers
}

peer() {
    require "the library loads" load_rdmaport ledger
    require "the module loads" load_ours
    require "the servers start" start_servers
    be_server "ours to ours"
    await ours-over
    check "the servers end" stop_servers
    require "the module unloads" rmmod rdmaport_rds
    if has_stock; then
        require "the library's agent starts" start_library_agent
        signal library-agent
        require "rds_rdma takes its place" switch_to_stock
        be_server "ours to stock"
        be_client "stock to ours"
    else
        check "the library unloads, and the books balance" rmmod rdmaport
    fi
}

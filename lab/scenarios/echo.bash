# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Checks of `rdmaport serve` and `ping`, against each other and against rdma-core's rping.

ECHO_PROTOCOLS="cm rpc rds"
RPING_SIZES="64 4097 65535"

# serve NAME PROVIDER ARGUMENTS...: starts a server, and waits until it listens through that provider.
serve() {
    start "$1" rdmaport serve "${@:3}"
    await_output "$1" "listening on .* via $2"
}

# pings PROVIDER SIZES ARGUMENTS...: ping itself compares every echo with what it sent.
pings() {
    local size
    for size in $2; do
        expect 0 "via $1" within 120 rdmaport ping "${@:3}" -c 3 -s "$size" --timeout 60
    done
}

# rpings ADDRESS PORT
rpings() {
    local size
    for size in $RPING_SIZES; do within 60 rping -c -a "$1" -p "$2" -C 5 -S "$size" -V; done
}

cm_listens_on() { [[ $(rdma resource show cm_id) =~ LISTEN[^$'\n']*:$1\  ]]; }

# rping_server ADDRESS PORT
rping_server() {
    start rping rping -s -P -a "$1" -p "$2" -S 65535
    eventually cm_listens_on "$2"
}

start_echo_servers() {
    local protocol
    for protocol in $ECHO_PROTOCOLS; do
        check "serve $protocol picks rdma-core" serve "$protocol" verbs "$protocol" "$LAB_ADDR"
    done
    check "rping listens" rping_server "$LAB_ADDR" 7175
}

# use_echo_servers ADDRESS
use_echo_servers() {
    check "ping cm: 64 B and 1 MiB" pings verbs "64 1048576" cm "$1"
    check "ping rpc: inline, and 1 MiB in chunks" pings verbs "1 1048576" rpc "$1"
    check "ping rds: 1 B and 1 MiB" pings verbs "1 1048576" rds "$1"
    check "rping -V against serve cm" rpings "$1" 7174
    check "ping cm against rping -s" pings verbs "$RPING_SIZES" cm "$1:7175"
    check "a closed port is called refused" expect 1 "nothing listens" rdmaport ping cm "$1:7176"
}

stop_echo_servers() {
    local protocol
    for protocol in $ECHO_PROTOCOLS; do check "serve $protocol stops cleanly" stop "$protocol"; done
    stop rping || true
}

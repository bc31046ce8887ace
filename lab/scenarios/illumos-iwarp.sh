# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: software iWARP in the illumos kernel: the suites, then Linux's kernel, siw and a process as its peers
# lab-runs: illumos illumos/1cpu
# lab-peer: 6.12/siw
# lab-packages: nfs-kernel-server
# lab-modules: rdmaport rdmaport_block lab_iwarp lab_block
# lab-programs: make_zone
# lab-to-guest: GUEST_CM_PORT GUEST_RPC_PORT
# lab-to-host: HOST_CM_PORT HOST_RPC_PORT
# lab-timeout: 1200
# lab-allow: block: no connection|last messages may not have arrived|before its peer had taken every reply|dropped a caller

# guest() drives both kernels: `on_peer` runs one of the linux_ functions.
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/echo.bash"
source "$LAB_HERE/nfs.bash"

readonly PROTOCOLS=(cm rpc rds 9p) EIO=5 EILSEQ=88
readonly DISK=/dev/rdmaport0 DISK_MIB=2 BLOCK_PORT=4421 RPING_PORT=7175 TARGET_PORT=7300 MUTE_PORT=7301
# Our module on Linux is software iWARP too. siw is there for rping and knfsd.
KERNEL_PROVIDER=iwarp

prepare() {
    build_modules tests
    build_modules external EXT="$LAB_ROOT/linux/kernel/block"
}

sizes_for() { if [[ $1 == rpc || $1 == rds ]]; then echo 40 5001 1048576; else echo 40 5001 65535; fi; }

# illumos_pings PROTOCOL ADDR[:PORT]
illumos_pings() {
    local bytes
    for bytes in $(sizes_for "$1"); do
        expect 0 "3 echoes, $((3 * bytes)) bytes verified via iwarp" ask ping "$1" "$2" "$bytes" 3 2
    done
}

sockets_are() { expect 0 "(^|[^0-9])$1 TCP sockets" ask tcp_sockets; }
dial_is() { [[ $(ask dials) == *"dial $1: $2"* ]]; }

auto_opens_no_port() {
    sockets_are 0
    ask session_open auto
    expect 0 "via ibtf" ask serve cm 0.0.0.0
    sockets_are 0
    ask session_close
}

# The zone has no address, so the global zone's must be out of its reach.
zone_is_respected() {
    ask run make_zone lab
    expect $EIO no_provider ask session_open ibtf lab
    ask session_open iwarp lab
    expect $EIO address_not_local ask serve cm "$LAB_ADDR"
    expect $EIO unreachable ask ping cm "$LAB_PEER_ADDR" 40 1 1
    ask session_close
}

# RPC's usual port is knfsd's on Linux.
serve_all() {
    local protocol
    for protocol in "${PROTOCOLS[@]}"; do "$1" serve "$protocol" "$LAB_ADDR:$(port_of "$protocol")"; done
    "$1" serve rpc "[::]:7000"
}

port_of() { case $1 in cm) echo 7174 ;; rpc) echo 7001 ;; rds) echo 18634 ;; 9p) echo 5640 ;; esac }

port_is_held() {
    expect $EIO address_in_use ask serve cm 0.0.0.0:7000
    expect $EIO address_in_use ask serve cm "$LAB_ADDR:7000"
    sockets_are 5
}

linux_pings() { kernel_pings "$1" "${2:-$LAB_PEER_ADDR:$(port_of "$1")}"; }

both_ways() {
    illumos_pings "$1" "$LAB_PEER_ADDR:$(port_of "$1")"
    on_peer linux_pings "$1"
}

both_ways_over_ipv6() {
    illumos_pings rpc "[$LAB_PEER_ADDR6]:7000"
    on_peer linux_pings rpc "[$LAB_ADDR6]:7000"
}

# with_the_host PROTOCOL GUEST_PORT HOST_PORT
with_the_host() {
    serve "$1" iwarp "$1" "127.0.0.1:$3"
    illumos_pings "$1" "$LAB_HOST_ADDR:$3"
    stop "$1"
    ask serve "$1" "$LAB_FORWARDED_ADDR:$2"
    pings iwarp "$(sizes_for "$1")" "$1" "127.0.0.1:$2"
}

with_rping() {
    on_peer rping_server "$LAB_PEER_ADDR" $RPING_PORT
    illumos_pings cm "$LAB_PEER_ADDR:$RPING_PORT"
    on_peer rpings "$LAB_ADDR" "$(port_of cm)"
}

linux_serves_nfs() {
    close_session # or its daemons would keep it open; an order runs in a subshell
    start_knfsd --no-udp
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
    head -c 3000001 /dev/urandom > "$EXPORT/source"
    : > "$EXPORT/copy"
}

with_knfsd() {
    on_peer linux_serves_nfs
    ask nfs_copy "$LAB_PEER_ADDR"
    on_peer cmp "$EXPORT/source" "$EXPORT/copy"
}

linux_offends() {
    IWARP_TARGET=$LAB_PEER_ADDR:$TARGET_PORT expect 0 "OK \(2 tests, 2 ran" \
        within 120 "$LAB_BUILD/tests/iwarp/iwarp_offender"
}

offences() {
    ask target "$LAB_ADDR:$TARGET_PORT"
    on_peer linux_offends
}

disk_lines() { seq -f %031.0f "$1" $(($1 + DISK_MIB * 32768 - 1)); }
linux_attaches() { insmod "$KERNEL_BUILD/block/rdmaport_block.ko" serve="$LAB_ADDR" mib=$DISK_MIB attach="$LAB_PEER_ADDR"; }
write_disk() { disk_lines "$1" | dd of=$DISK bs=64k iflag=fullblock oflag=direct; }
linux_verifies() { equal "$(disk_lines "$1" | cksum)" "$(dd if=$DISK bs=128k iflag=direct | cksum)"; }

# Each kernel serves a disk, and uses the other's.
disks_work() {
    load lab_block
    ask block_serve iwarp "$LAB_ADDR" $DISK_MIB
    on_peer linux_attaches
    ask block_attach iwarp "$LAB_PEER_ADDR"
    ask block_write 1
    ask block_verify 1
    expect $EILSEQ "at block" ask block_verify 2
    on_peer write_disk 7
    on_peer linux_verifies 7
}

# Until the idle connection has been given up, and so for well over a retransmission's time.
cut_link() {
    local protocol stalled
    for protocol in "${PROTOCOLS[@]}"; do ask flow "$protocol" "$LAB_PEER_ADDR:$(port_of "$protocol")"; done
    ask flows_advance
    dial_is 0 up
    on_peer set_loss change 100
    ask block_write 500000 later
    on_peer start writer write_disk 700000
    stalled=$(ask flows_count | grep echoes)
    eventually dial_is 0 timeout
    equal "$stalled" "$(ask flows_count | grep echoes)"
}

# The disks' connections do not survive it.
mend_link() {
    on_peer ss -K -tn "sport = :$BLOCK_PORT or dport = :$BLOCK_PORT"
    on_peer set_loss change 0
    ask flows_advance
    ask flows_stop
}

disks_lost_nothing() {
    ask block_await
    ask block_verify 500000
    on_peer finish writer
    on_peer linux_verifies 700000
    ask block_detach
    on_peer rmmod rdmaport_block
    ask block_unserve
    unload lab_block
    unload rdmaport_block
}

call_and_stay() {
    call_and_linger "$LAB_PEER_ADDR" "$(port_of cm)" || return
    echo staying
    exec sleep infinity
}

linux_calls_and_stays() {
    start callers call_and_stay
    await_output callers staying
}

linux_listens_mutely() {
    start mute socat -d -d -u "TCP-LISTEN:$MUTE_PORT" /dev/null
    await_output mute listening
}

unloads_in_every_state() {
    on_peer linux_listens_mutely
    ask dial "$LAB_PEER_ADDR:$MUTE_PORT" 60
    ask dial 10.0.0.99:7174 60
    ask dial "$LAB_PEER_ADDR:$(port_of cm)" 60
    ask flow rpc "$LAB_PEER_ADDR:$(port_of rpc)"
    ask flows_advance
    eventually dial_is 3 up
    dial_is 1 dialing
    on_peer linux_calls_and_stays
    on_peer set_loss change 100
    ask session_close
    unload lab_iwarp
    unload rdmaport
}

guest() {
    local name
    require "the module loads, with no InfiniBand card" load lab_iwarp
    check "neither loading nor auto opens a TCP port" auto_opens_no_port
    for name in os provider threads traffic; do run_suites suites "$name/" "$LAB_ADDR"; done
    check "a loop of another zone gets neither IBTF nor the global zone's addresses" zone_is_respected

    require "a loop starts" ask session_open iwarp
    require "illumos serves each protocol" serve_all ask
    check "a wildcard listener's port is its own" port_is_held
    check "cm: both ways with a process on the host" with_the_host cm "$GUEST_CM_PORT" "$HOST_CM_PORT"
    check "rpc: both ways with a process on the host" with_the_host rpc "$GUEST_RPC_PORT" "$HOST_RPC_PORT"
    require "Linux serves each protocol" await serving
    require "a connection is left idle" ask dial "$LAB_PEER_ADDR:$(port_of cm)" $((5 * LAB_PATIENCE + 5))
    for name in "${PROTOCOLS[@]}"; do check "$name: both ways between the two kernels" both_ways "$name"; done
    check "rpc: both ways over IPv6" both_ways_over_ipv6
    check "both ways with rping on siw" with_rping
    check "a file is copied on knfsd, over siw" with_knfsd
    check "each malformed frame costs only its connection" offences
    require "each kernel uses the other's disk" disks_work
    require "a cut link stalls all traffic, and the idle connection's peer is found dead" cut_link
    require "every protocol goes on when it is mended" mend_link
    check "neither disk has lost a write" disks_lost_nothing
    check "the modules unload with connections in every state, and leave no buffer" unloads_in_every_state
}

peer() {
    local name
    require "the link can lose packets" set_loss add 0
    require "the modules load" load_modules ledger
    open_session
    require "the servers listen" serve_all tell
    signal serving
    take_orders
    # These have inherited the session.
    for name in rping callers mute; do
        if [[ -e $LAB_TMP/$name.pid ]]; then stop "$name" || true; fi
    done
    close_session
    check "the ledger balances and the modules unload" unload_modules
}

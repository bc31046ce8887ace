# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: illumos's own NFS, kernel RPC and AF_RDS on our adapters: with Linux on an ordinary card, and on IBTF
# lab-runs: illumos illumos/1cpu
# lab-peer: 6.12/siw
# lab-packages: nfs-kernel-server
# lab-modules: rdmaport rdmaport_rpc rdmaport_rds softhca lab_native
# lab-programs: nfs_calls rds_calls make_zone in_zone
# lab-append: rdmaport:rdmaport_provider="iwarp" rdmaport_rds:rdmaport_rds_iwarp_addresses="10.0.0.1,10.0.0.3"
# lab-timeout: 1200
# lab-allow: last messages may not have arrived|rds: a bind is refused

# guest() drives both systems: `on_peer` runs one of the linux_ functions.
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/echo.bash"
source "$LAB_HERE/nfs.bash"
source "$LAB_HERE/afrds.bash"

prepare() {
    build_modules ledger rds
    build_rds_calls
}

readonly EIO=5 EBUSY=16 EINVAL=22 EILSEQ=88 SIGINT_STATUS=130 NAMES=600 CUT_BYTES=1100003
readonly ZONE_ADDR=10.0.0.3 UNLISTED_ADDR=10.0.0.4 IPOIB_ADDRS=(192.0.2.1 192.0.2.2) SHARE=/etc/svc/volatile/export
# Inline, either side of the kernel's threshold for chunks, with each length of XDR padding, and past the largest call.
readonly SIZES=(1 700 1021 1024 4098 32771 "$CUT_BYTES")
# What mountd would give for an export with fsid=0.
readonly ROOT_HANDLE=0100010000000000

nfs() { ask run nfs_calls "$@"; }
lines() { head -c "$1" < <(seq -f %031.0f "$2" $(($2 + $1 / 32))); }
rdma_stat() { ask kstat unix 0 "rpc_rdma_$1" | sed -n "s/^$2 = //p"; }

linux_serves() {
    start_knfsd --no-udp
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
    cp -r "$LAB_OUT/samples" $EXPORT
    cp -r $EXPORT/{samples,uncached}
    mkdir $EXPORT/{names,{written,direct}{3,4}}
    seq -f "$EXPORT/names/name-of-a-file-%.0f" $NAMES | xargs touch
}

# mounts VERSION
mounts() {
    local root=/
    if [[ $1 == 3 ]]; then root=$ROOT_HANDLE; fi
    nfs mount "$1" "$LAB_PEER_ADDR" "$root"
}

# Emulation is slow, so the host makes the data.
make_samples() {
    local bytes
    mkdir "$LAB_OUT/samples"
    for bytes in "${SIZES[@]}"; do lines "$bytes" "$bytes" > "$LAB_OUT/samples/$bytes"; done
}

# each_size write|verify PREFIX [direct]
each_size() {
    local bytes
    for bytes in "${SIZES[@]}"; do nfs "$1" "$2$bytes" "$bytes" "$bytes" "${@:3}"; done
}

# writes FOLDER [direct]
writes() {
    each_size write "$1/" "${@:2}"
    on_peer diff -r $EXPORT/samples "$EXPORT/$1"
}

# reads FOLDER [direct]. Linux has made the files, so nothing comes from a cache.
reads() {
    each_size verify "$1/" "${@:2}"
    expect $EILSEQ "differs" nfs verify "$1/4098" 4098 5 "${@:2}"
}

linux_has_used_rdma() { (($(< /proc/sys/sunrpc/svc_rdma/rdma_stat_read) && $(< /proc/sys/sunrpc/svc_rdma/rdma_stat_write))); }

# A slow link makes the write last. It is cut once the file has begun to grow, and knfsd then loses the connection.
cut_into() {
    set -e
    eventually has_begun "$1"
    set_loss change 100
    expect 1 "" cmp "$EXPORT/samples/$CUT_BYTES" "$1"
    ss -K -tn state established sport = :20049 | grep "$LAB_PEER_ADDR"
    tc qdisc change dev "$LAB_NETDEV" root netem limit 100000 delay 0ms
}

linux_will_cut() {
    tc qdisc change dev "$LAB_NETDEV" root netem limit 100000 delay 400ms
    start cutter cut_into "$1"
}

survives_a_cut() {
    on_peer linux_will_cut "$EXPORT/cut$1"
    nfs write "cut$1" $CUT_BYTES $CUT_BYTES
    on_peer finish cutter
    on_peer cmp "$EXPORT/samples/$CUT_BYTES" "$EXPORT/cut$1"
}

# use_mount VERSION
use_mount() {
    require "v$1: illumos mounts knfsd over RDMA" mounts "$1"
    check "v$1: it writes files of each size" writes "written$1"
    check "v$1: it reads them" reads samples
    check "v$1: it writes directly" writes "direct$1" direct
    check "v$1: it reads straight into a process's memory" reads uncached direct
    check "v$1: it lists a large folder" expect 0 "$NAMES names" nfs list names
    check "v$1: a write loses nothing when its connection is cut" survives_a_cut "$1"
    check "v$1: the plugin stays while it has a mount" expect $EBUSY "" unload rdmaport_rpc
}

# Until a failed allocation has cost a call.
survives_starvation() {
    local failures round=0
    failures=$(rdma_stat client badcalls)
    until (($(rdma_stat client badcalls) > failures)); do
        ((++round <= 500))
        nfs starved starved 32771 $round
    done
    note "the first call failed in round $round"
}

# A step brings what has been logged since the last.
has_said() { ask say && grep "$1\$" "$LAB_OUT/guest.dmesg"; }
reader_has_ended() { has_said "a reader has ended with $1"; }

# A reader calls several times a second.
readers_are_stuck() {
    local calls
    calls=$(rdma_stat client calls)
    nap 1
    [[ $(rdma_stat client calls) == "$calls" ]]
}

signal_ends_a_read() {
    nfs keep_reading uncached/4098
    nfs keep_reading uncached/32771
    on_peer set_loss change 100
    eventually readers_are_stuck
    equal 0 "$(rdma_stat client interrupts)"
    nfs interrupt
    eventually reader_has_ended $SIGINT_STATUS
    equal 1 "$(rdma_stat client interrupts)"
}

force_ends_a_read() {
    expect 1 "" reader_has_ended $EIO
    expect $EBUSY "" nfs umount
    nfs umount force
    eventually reader_has_ended $EIO
    on_peer set_loss change 0
}

linux_mounts() { within 60 mount.nfs "$LAB_PEER_ADDR:$SHARE" $MOUNT -o vers=4.0,proto=rdma,port=20049; }

linux_reads_back() {
    forget_cached_data
    diff -r $EXPORT/samples $MOUNT
    grep -E 'xprt:\s+rdma' /proc/self/mountstats
    within 60 umount $MOUNT
}

serves_linux() {
    ask link_parents etc svc volatile
    nfs share
    nfs listen
    on_peer eventually linux_mounts
    on_peer cp -r $EXPORT/samples/. $MOUNT
    each_size verify $SHARE/
}

# illumos has closed first, so TCP still has the old connection on the port.
serves_linux_again() {
    load rdmaport_rpc
    nfs listen
    on_peer linux_reads_back
    stops_serving nfs interrupt
}

linux_sends_rubbish() { expect 1 "" within 60 rdmaport ping cm "$LAB_PEER_ADDR:20049" -c 1 --timeout 30; }

linux_pings() { pings verbs "1 5001 1048576" rpc "$LAB_PEER_ADDR"; }

answers_linux() {
    local calls
    ask rpc_serve "$LAB_ADDR"
    calls=$(rdma_stat server calls)
    on_peer linux_sends_rubbish
    equal "$calls" "$(rdma_stat server calls)"
    on_peer linux_pings
    equal $((calls + 9)) "$(rdma_stat server calls)"
}

stops_serving() {
    expect $EBUSY "" unload rdmaport_rpc
    "$@"
    eventually unload rdmaport_rpc
}

zone_calls() { ask run in_zone lab rds_calls "$@"; }

# `basics` fails if its tables show the global zone's server.
zone_has_its_own_sockets() {
    ask run make_zone lab
    ask zone_address vioif0 $ZONE_ADDR lab
    expect 0 "not available" zone_calls "$LAB_ADDR" "$LAB_PEER_ADDR" bind
    expect 0 "not available" ask run rds_calls $ZONE_ADDR "$LAB_PEER_ADDR" bind
    zone_calls $ZONE_ADDR "$LAB_PEER_ADDR" basics
    zone_calls $ZONE_ADDR "$LAB_PEER_ADDR" rdma
}

only_listed_addresses_serve() {
    ask zone_address vioif0 $UNLISTED_ADDR lab
    expect 0 "not available" zone_calls $UNLISTED_ADDR "$LAB_PEER_ADDR" bind
    eventually has_said "rds: a bind is refused.*"
    zone_calls $ZONE_ADDR "$LAB_PEER_ADDR" interfaces 1
    illumos_calls interfaces 2
}

use_rds() {
    require "AF_RDS: soconfig names our module" illumos_calls configure
    check_rds_alone illumos_calls
    require "AF_RDS: illumos serves" illumos_calls serve
    check "AF_RDS: the module refuses to unload in use" expect $EBUSY "" unload rdmaport_rds
    require "AF_RDS: Linux serves" on_peer linux_serves_rds
    check_rds_with "AF_RDS, illumos to Linux" illumos_calls
    check_rds_with "AF_RDS, Linux to illumos" on_peer linux_calls
    check "AF_RDS: a zone has its own addresses and tables, and reaches Linux" zone_has_its_own_sockets
    check "AF_RDS: iWARP serves only the listed addresses, and the ioctls name those" only_listed_addresses_serve
    check "AF_RDS: random calls on illumos" illumos_calls random 1 2000
    check "AF_RDS: echoes still come" illumos_calls echoes
    check "AF_RDS: illumos's server ends" illumos_calls stop
    check "AF_RDS: the module unloads, and leaves no buffer" unload rdmaport_rds
    check "AF_RDS: so do Linux's modules" on_peer linux_stops_rds
}

# bring_up HCA
bring_up() {
    ask attach "/softhca@0,$1"
    ask ipoib "ib$1" "/softhca@0,$1/ibport@1,0,ipib" "${IPOIB_ADDRS[$1]}"
}

# lab_native links to sol_ofs, which loads only where there is an HCA.
load_service() {
    bring_up 0
    load rdmaport_rpc
    load lab_native
    ask peer_start
}

# From here on, `auto` is IBTF.
move_to_ibtf() {
    ask set_text rdmaport_provider ibtf
    load rdmaport_rpc
}

# uses_the_hca COMMAND...
uses_the_hca() {
    local requests
    requests=$(value_of softhca_rdma_requests)
    "$@"
    (($(value_of softhca_rdma_requests) > requests))
    equal 0 "$(value_of softhca_kernel_addresses)"
}

echoes_over_ibtf() {
    local chunks
    ask rpc_serve "${IPOIB_ADDRS[0]}"
    for chunks in read+write read+reply long+reply; do
        ask rpc_echo "${IPOIB_ADDRS[0]}" $chunks 0 "${SIZES[@]::6}" 1048576
    done
    ask rpc_unserve
}

nfs_over_ibtf() {
    nfs listen
    eventually nfs mount 4 "${IPOIB_ADDRS[0]}" $SHARE
    each_size verify "" direct
    each_size write again
    each_size verify $SHARE/again
}

outlives_the_hca() {
    local output
    ask unplumb ib0
    output=$(ask detach /softhca@0,0)
    [[ $output != *"IBT CLOSE HCA failed"* ]] || complain "$output"
    bring_up 0
    uses_the_hca nfs verify 32771 32771 32771 direct
    nfs umount
}

rds_over_ibtf() {
    local step
    bring_up 1
    ask run rds_calls "${IPOIB_ADDRS[1]}" "${IPOIB_ADDRS[0]}" serve
    for step in echoes rdma "interfaces 4"; do ask run rds_calls "${IPOIB_ADDRS[@]}" "$step"; done
    ask run rds_calls "${IPOIB_ADDRS[1]}" "${IPOIB_ADDRS[0]}" stop
    unload rdmaport_rds
}

guest() {
    make_samples
    require "knfsd serves RDMA, over siw" on_peer linux_serves
    check "without the plugin there is no RDMA to mount with" expect $EINVAL "" mounts 3
    require "the plugin loads" load rdmaport_rpc
    use_mount 3
    check "nothing is lost while allocations fail" survives_starvation
    require "a signal ends a read from a dead server" signal_ends_a_read
    require "umount -f ends another, and the mount" force_ends_a_read
    use_mount 4
    require "v4: it unmounts" nfs umount
    check "knfsd has moved the data by RDMA" on_peer linux_has_used_rdma

    check "Linux mounts illumos's NFS server, and writes files" serves_linux
    require "the plugin stays until nfsd stops, and leaves no buffer" stops_serving nfs interrupt
    require "both start again at once, and Linux reads the files back" serves_linux_again

    use_rds

    require "the plugin loads again, with a kernel RPC service" load_service
    check "that answers Linux, and never sees a malformed call" answers_linux
    require "the plugin stays until the service stops, and leaves no buffer" stops_serving ask rpc_unserve

    require "the plugin loads on IBTF" move_to_ibtf
    check "it then keeps off the ordinary card" expect $EINVAL "" mounts 3
    check "kernel RPC echoes with each kind of chunk, and shows no kernel address" uses_the_hca echoes_over_ibtf
    require "illumos mounts its own server, and reads and writes files" uses_the_hca nfs_over_ibtf
    check "the mount goes on when the HCA has been replaced" outlives_the_hca
    check "the plugin unloads" stops_serving nfs interrupt
    check "AF_RDS: echoes and RDMA between two HCAs" uses_the_hca rds_over_ibtf
}

peer() {
    require "the link can lose packets" set_loss add 0
    take_orders
}

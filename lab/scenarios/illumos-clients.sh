# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: illumos's own NFS client, NFS server and kernel RPC on our plugin, with Linux on an ordinary card, and on IBTF
# lab-runs: illumos illumos/1cpu
# lab-peer: 6.12/siw
# lab-packages: nfs-kernel-server
# lab-modules: rdmaport rdmaport_rpc rdmaport_rds softhca lab_native
# lab-programs: nfs_calls rds_calls
# lab-append: rdmaport:rdmaport_provider="iwarp" rdmaport_rds:rdmaport_rds_iwarp_addresses="10.0.0.1"
# lab-timeout: 1200
# lab-allow: last messages may not have arrived

# guest() drives both systems: `on_peer` runs one of the linux_ functions.
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/echo.bash"
source "$LAB_HERE/nfs.bash"
source "$LAB_HERE/afrds.bash"

prepare() {
    build_modules ledger rds
    build_rds_calls
}

readonly EBUSY=16 EINVAL=22 EILSEQ=88 SIGINT_STATUS=130 IPOIB_ADDR=192.0.2.1 NAMES=600 CUT_BYTES=3000000
# Inline, either side of the kernel's threshold for chunks, with each length of XDR padding, and in many calls.
readonly SIZES=(1 700 1021 1024 4098 32771 1500003)
# What mountd would give for an export with fsid=0.
readonly ROOT_HANDLE=0100010000000000

nfs() { ask run nfs_calls "$@"; }
lines() { head -c "$1" < <(seq -f %031.0f "$2" $(($2 + $1 / 32))); }
rdma_stat() { ask kstat unix 0 "rpc_rdma_$1" | sed -n "s/^$2 = //p"; }

linux_serves() {
    start_knfsd --no-udp
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
    cp -r "$LAB_OUT/samples" "$LAB_TMP"
    mkdir "$EXPORT/names"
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
    for bytes in "${SIZES[@]}" $CUT_BYTES; do lines "$bytes" "$bytes" > "$LAB_OUT/samples/$bytes"; done
}

# linux_compares FOLDER/PREFIX, and linux_creates the same: a file of each size.
linux_compares() {
    local bytes
    for bytes in "${SIZES[@]}"; do cmp "$LAB_TMP/samples/$bytes" "$1-$bytes"; done
}

linux_creates() {
    local bytes
    for bytes in "${SIZES[@]}"; do cp "$LAB_TMP/samples/$bytes" "$1-$bytes"; done
}

# each_size write|verify PREFIX [direct]
each_size() {
    local bytes
    for bytes in "${SIZES[@]}"; do nfs "$1" "$2-$bytes" "$bytes" "$bytes" "${@:3}"; done
}

# writes PREFIX [direct]
writes() {
    each_size write "$@"
    on_peer linux_compares "$EXPORT/$1"
}

# reads PREFIX [direct]. Linux has made the files, so nothing comes from a cache.
reads() {
    on_peer linux_creates "$EXPORT/$1"
    each_size verify "$@"
    expect $EILSEQ "differs" nfs verify "$1-4098" 4098 5 "${@:2}"
}

linux_has_used_rdma() { (($(< /proc/sys/sunrpc/svc_rdma/rdma_stat_read) && $(< /proc/sys/sunrpc/svc_rdma/rdma_stat_write))); }

# A slow link makes the write last. It is cut once the file has begun to grow, and knfsd then loses the connection.
cut_into() {
    set -e
    eventually has_begun "$1"
    set_loss change 100
    (($(stat -c %s "$1") < CUT_BYTES))
    nap 3
    ss -K -tn state established sport = :20049 | grep "$LAB_PEER_ADDR"
    tc qdisc change dev "$LAB_NETDEV" root netem limit 100000 delay 0ms
}

linux_will_cut() {
    tc qdisc change dev "$LAB_NETDEV" root netem limit 100000 delay 200ms
    start cutter cut_into "$1"
}

survives_a_cut() {
    on_peer linux_will_cut "$EXPORT/cut$1"
    nfs write "cut$1" $CUT_BYTES $CUT_BYTES
    on_peer finish cutter
    on_peer cmp "samples/$CUT_BYTES" "$EXPORT/cut$1"
}

# use_mount VERSION
use_mount() {
    require "v$1: illumos mounts knfsd over RDMA" mounts "$1"
    check "v$1: it writes files of each size" writes "written$1"
    check "v$1: it reads them" reads "read$1"
    check "v$1: it writes directly" writes "direct-written$1" direct
    check "v$1: it reads straight into a process's memory" reads "direct-read$1" direct
    check "v$1: it lists a large folder" expect 0 "$NAMES names" nfs list names
    check "v$1: a write loses nothing when its connection is cut" survives_a_cut "$1"
    check "v$1: the plugin stays while it has a mount" expect $EBUSY "" unload rdmaport_rpc
}

# A step brings what has been logged since the last.
reader_has_ended() { ask say; grep "reader has ended with" "$LAB_OUT/guest.dmesg"; }

signal_ends_a_read() {
    nfs keep_reading written3-4098
    on_peer set_loss change 100
    nap 2
    equal 0 "$(rdma_stat client interrupts)"
    nfs interrupt
    expect 0 "with $SIGINT_STATUS" eventually reader_has_ended
    equal 1 "$(rdma_stat client interrupts)"
    nfs umount force
    on_peer set_loss change 0
}

linux_mounts() { within 60 mount.nfs "$LAB_PEER_ADDR:/etc/svc/volatile/export" $MOUNT -o vers=4.0,proto=rdma,port=20049; }

linux_uses_the_mount() {
    linux_creates "$MOUNT/file"
    sync
    forget_cached_data
    linux_compares "$MOUNT/file"
    grep -E 'xprt:\s+rdma' /proc/self/mountstats
    within 60 umount $MOUNT
}

serves_linux() {
    ask link_parents etc svc volatile
    nfs serve
    on_peer eventually linux_mounts
    on_peer linux_uses_the_mount
    each_size verify ../export/file
}

linux_sends_rubbish() { expect 1 "" within 60 rdmaport ping cm "$LAB_PEER_ADDR:20049" -c 1 --timeout 30; }

answers_linux() {
    local calls
    ask rpc_serve "$LAB_ADDR"
    calls=$(rdma_stat server calls)
    on_peer linux_sends_rubbish
    equal "$calls" "$(rdma_stat server calls)"
    on_peer pings verbs 1 rpc "$LAB_ADDR"
    on_peer pings verbs 5001 rpc "$LAB_ADDR"
    on_peer pings verbs 1048576 rpc "$LAB_ADDR"
    equal $((calls + 9)) "$(rdma_stat server calls)"
}

stops_serving() {
    expect $EBUSY "" unload rdmaport_rpc
    "$@"
    eventually unload rdmaport_rpc
}

# From here on, `auto` is IBTF.
move_to_ibtf() {
    ask attach /softhca@0,0
    ask ipoib ib0 /softhca@0,0/ibport@1,0,ipib $IPOIB_ADDR
    ask set_text rdmaport_provider ibtf
    load rdmaport_rpc
}

echoes_over_ibtf() {
    local chunks
    ask rpc_serve $IPOIB_ADDR
    for chunks in read+write read+reply long+reply; do ask rpc_echo $IPOIB_ADDR $chunks 0 "${SIZES[@]::6}" 1048576; done
    (($(value_of softhca_rdma_requests) > 0))
    equal 0 "$(value_of softhca_kernel_addresses)"
    ask rpc_unserve
}

nfs_over_ibtf() {
    nfs serve
    eventually nfs mount 4 $IPOIB_ADDR /etc/svc/volatile/export
    each_size verify file direct
    each_size write again
    each_size verify ../export/again
    nfs umount
}

guest() {
    make_samples
    require "knfsd serves RDMA, over siw" on_peer linux_serves
    check "without the plugin there is no RDMA to mount with" expect $EINVAL "" mounts 3
    require "the plugin loads" load rdmaport_rpc
    use_mount 3
    require "a signal ends a read from a dead server, and umount -f its mount" signal_ends_a_read
    use_mount 4
    require "v4: it unmounts" nfs umount
    check "knfsd has moved the data by RDMA" on_peer linux_has_used_rdma

    require "a kernel RPC service loads" load lab_native
    check "it answers Linux, and never sees a malformed call" answers_linux
    require "the plugin stays until the service stops, and leaves no buffer" stops_serving ask rpc_unserve
    require "the plugin loads again" load rdmaport_rpc
    check "Linux mounts illumos's NFS server, and writes and reads files" serves_linux
    require "the plugin stays until nfsd stops, and leaves no buffer" stops_serving nfs interrupt

    afrds_checks

    require "the plugin loads on IBTF" move_to_ibtf
    check "kernel RPC echoes with each kind of chunk, and shows no kernel address" echoes_over_ibtf
    check "illumos mounts its own server, and reads and writes files" nfs_over_ibtf
    check "the plugin unloads" stops_serving nfs interrupt
}

peer() {
    require "the link can lose packets" set_loss add 0
    take_orders
}

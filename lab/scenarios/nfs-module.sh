# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: NFS 3 to 4.2 on rdmaport_nfs.ko, as client and server, against rpcrdma and against itself
# lab-runs: 6.12/rxe 6.12/siw 6.12/iwarp 6.1/siw newest/rxe
# lab-packages: nfs-kernel-server fio
# lab-memory: 512
# lab-timeout: 1500
# rpcrdma's server warns of a region that it has not returned to its pool, if it stops under load. We use no such pool.
# lab-allow: WARNING.* ib_destroy_qp_user\+
source "$LAB_HERE/nfs-pair.bash"

prepare() { build_modules ledger nfs; }

# Each of CLIENT and SERVER is `here` or `on_peer`.
here() { "$@"; }
client() { "$CLIENT" "$@"; }
server() { "$SERVER" "$@"; }

# Steps that run on one side.

sum_of() { cksum < "$1"; }
put() { echo "$2" > "$1"; }
connects() { awk '$1 == "xprt:" { print $5 }' /proc/self/mountstats; }

run_fio() {
    expect 0 'err= 0.*err= 0' within 180 fio --directory="$MOUNT" --size=2m --rw=randwrite --bsrange=1k-256k \
        --verify=crc32c --verify_fatal=1 --verify_state_save=0 --fallocate=none \
        --name=buffered --filename=buffered --end_fsync=1 \
        --name=direct --filename=direct --direct=1 --ioengine=libaio --iodepth=8
}

# Each size is one WRITE and one READ: inline, in chunks, and with every pad.
copy_each_size() {
    local bytes
    for bytes in 1 3001 4096 4097 8194 65539 1048576; do
        head -c $bytes /dev/urandom > original
        dd if=original of="$MOUNT/sized" bs=$bytes oflag=direct status=none
        dd if="$MOUNT/sized" bs=$bytes iflag=direct status=none | cmp - original
    done
}

make_names() {
    mkdir -p "$EXPORT/names"
    seq -f "$EXPORT/names/a-rather-long-name-%g" 2000 | xargs touch
}

names_in() { find "$1/names" -mindepth 1 -printf '%f\n' | sort | cksum; }

follows_a_long_link() {
    local target
    printf -v target 'x%.0s' {1..4093}
    ln -sfn "$target" "$MOUNT/link"
    echo 2 > /proc/sys/vm/drop_caches
    equal "$target" "$(readlink "$MOUNT/link")"
}

opens_with_delegation() {
    : < "$MOUNT/delegated"
    grep -q 'nfs4_set_delegation' "$TRACING/trace"
}

hold_delegation() {
    : > "$TRACING/trace"
    echo 1 | tee "$TRACING"/events/nfs4/nfs4_{set_delegation,cb_recall}/enable
    eventually opens_with_delegation
    start holder sleep infinity 3< "$MOUNT/delegated"
}

saw_recall() {
    grep nfs4_cb_recall "$TRACING/trace"
    stop holder || true
    equal after "$(< "$MOUNT/delegated")"
}

# rewrite NAME DD_OPTION: writes one of two files in turn, and reads it back from the server.
rewrite() {
    local round
    for ((round = 0; ; ++round)); do
        dd if=noise$((round % 2)) of="$MOUNT/rewritten-$1" bs=256k conv=notrunc "$2" status=none || return
        dd if="$MOUNT/rewritten-$1" bs=256k iflag=direct status=none | cmp - noise$((round % 2)) || return
        echo round
        [[ ! -e enough ]] || return 0
    done
}

has_more_rounds() { has_ended "$1" || (($(output_of "$1" | wc -l) > $2)); }

start_rewriting() {
    rm -f enough
    head -c 512K /dev/urandom > noise0
    head -c 512K /dev/urandom > noise1
    start direct rewrite direct oflag=direct
    start buffered rewrite buffered conv=fsync
    await_output direct round
}

finish_rewriting() {
    eventually has_more_rounds direct $(($(output_of direct | wc -l) + 1))
    touch enough
    finish direct > /dev/null
    finish buffered > /dev/null
}

restart_nfsd() {
    rpc.nfsd 0
    start_nfsd
}

# rxe gives up within this time. TCP never would, and its pauses double meanwhile.
cut_link() {
    set_loss change 100
    if [[ $LAB_DEVICE == rxe ]]; then nap 8; else nap 2; fi
    set_loss change 0
}

copied_nothing() {
    [[ -d /sys/module/rdmaport_nfs ]] || return 0
    equal "0 items, 0 bounces" "$(counter rpc_items_copied) items, $(counter mem_bounces) bounces"
    (($(counter rpc_read_chunks) + $(counter rpc_write_chunks) > 0))
}

# Checks of a client and a server.

fio_verifies_across() {
    client run_fio
    equal "$(server sum_of "$EXPORT/buffered")" "$(client sum_of "$MOUNT/buffered")"
}

lists_names() {
    server make_names
    equal "$(server names_in "$EXPORT")" "$(client names_in "$MOUNT")"
}

# knfsd does not delegate a file again for up to a minute after a recall, so it is a new one each time.
recalls_delegation() {
    server rm -f "$EXPORT/delegated"
    server put "$EXPORT/delegated" before
    client hold_delegation
    server put "$EXPORT/delegated" after
    client saw_recall
}

# survives RECONNECTS COMMAND...: the fault takes at least that many.
survives() {
    local before after
    before=$(client connects)
    client start_rewriting
    "${@:2}"
    client finish_rewriting
    after=$(client connects)
    note "reconnects: $((after - before))"
    ((after - before >= $1))
}

places_data() {
    client ls "$MOUNT" # for a Reply chunk
    client rdma_carried_it
    client copied_nothing
    server copied_nothing
}

# exercise TITLE CLIENT SERVER
exercise() {
    local version versions=(3 4.1)
    CLIENT=$2 SERVER=$3
    if runs_whole; then versions=(3 4.0 4.1 4.2); fi
    for version in "${versions[@]}"; do
        require "$1, v$version: mounts" client mount_peer "$version"
        check "$1, v$version: every kind of size comes back" client copy_each_size
        case $version in
        3)
            check "$1, v3: a symlink of 4,093 bytes" client follows_a_long_link
            check "$1, v3: data is placed with no copy" places_data
            check "$1, v3: a server restart under load loses nothing" survives 1 server restart_nfsd
            ;;
        4.1)
            check "$1, v4.1: a delegation is recalled over the backchannel" recalls_delegation
            check "$1, v4.1: a cut link under load loses nothing" survives 0 server cut_link
            ;;
        4.2)
            check "$1, v4.2: fio verifies, buffered and direct" fio_verifies_across
            check "$1, v4.2: 2,000 names are listed" lists_names
            check "$1, v4.2: a server restart under load loses nothing" survives 1 server restart_nfsd
            check "$1, v4.2: a delegation is then recalled" recalls_delegation
            ;;
        esac
        require "$1, v$version: unmounts" client unmount
    done
}

# Checks of the guest's own module.

yields_to_rpcrdma() {
    expect 1 busy insmod "$KERNEL_BUILD/nfs/rdmaport_nfs.ko"
    dmesg | grep "rdmaport_nfs: rpcrdma already .* 'modprobe -r rpcrdma'"
    equal "" "$(modinfo -F alias "$KERNEL_BUILD/nfs/rdmaport_nfs.ko")"
}

mounts_over_ipv6() {
    within 60 mount.nfs "[$LAB_PEER_ADDR6]:/" "$MOUNT" -o vers=4.2,proto=rdma6,port=20049,nconnect=2
    copy_each_size
    unmount
}

has_read() { awk '$1 == "pos:" { exit !($2 > 2 ^ 19) }' "/proc/$(pid_of "$1")/fdinfo/0"; }

start_reader() {
    start "$1" dd if="$MOUNT/hole" of=/dev/null bs=256k iflag=direct
    eventually has_read "$1"
}

a_kill_spares_others() {
    local round
    start_rewriting
    for round in 1 2 3; do
        start_reader killed
        expect 137 '' stop killed KILL
    done
    finish_rewriting
}

outlives_its_server() {
    start_reader killed
    start_reader forced
    server set_loss change 100
    nap 1
    expect 137 '' stop killed KILL
    eventually within 60 umount -f -c -i "$MOUNT"
    expect 1 'Input/output error|Unknown error 512|Interrupted' finish forced
    server set_loss change 0
}

a_soft_mount_times_out() {
    within 60 mount.nfs "$LAB_PEER_ADDR:$EXPORT" "$MOUNT" \
        -o vers=3,proto=rdma,port=20049,nolock,mountproto=tcp,soft,timeo=$((10 * LAB_PATIENCE)),retrans=1
    start_reader reader
    server set_loss change 100
    expect 1 'Input/output error' finish reader
    server set_loss change 0
    eventually dd if="$MOUNT/hole" of=/dev/null bs=4k count=1 iflag=direct
    unmount
}

in_namespace() { nsenter --net=/run/netns/other "$@"; }

# The first namespace has a route to the server, and has port 20049 in use.
keeps_to_its_namespace() {
    ip netns add other
    in_namespace ip link set lo up
    expect 32 '' within 60 nsenter --net=/run/netns/other mount.nfs "$LAB_PEER_ADDR:/" "$MOUNT" \
        -o "vers=4.2,proto=rdma,port=20049,retry=0,clientaddr=$LAB_ADDR"
    mkdir nfsd
    in_namespace mount -t nfsd nfsd nfsd
    if [[ $LAB_DEVICE == siw ]]; then
        # siw would make its socket in the first namespace.
        expect 1 'not supported' in_namespace bash -c "echo 'rdma 20049' > nfsd/portlist"
        has_logged "works only in the initial network namespace"
    else
        in_namespace bash -c "echo 'rdma 20049' > nfsd/portlist && echo 1 > nfsd/threads"
        equal 2 "$(grep -c 'rdma 20049' nfsd/portlist)"
        echo 0 > nfsd/threads
    fi
    umount nfsd
    if [[ $LAB_DEVICE == iwarp ]]; then
        ip link add inner link "$LAB_NETDEV" netns other type macvlan
        in_namespace ip address add 10.0.0.3/24 dev inner
        in_namespace ip link set inner up
        within 60 nsenter --net=/run/netns/other mount.nfs "$LAB_PEER_ADDR:/" "$MOUNT" -o vers=4.2,proto=rdma,port=20049
        copy_each_size
        server grep -r '^address: "10.0.0.3:' /proc/fs/nfsd/clients --include=info
        unmount
    fi
    ip netns delete other
}

stays_while_mounted() {
    rpc.nfsd 0
    expect 1 'in use' rmmod rdmaport_nfs
    start_nfsd
}

endure() {
    CLIENT=here SERVER=on_peer
    server truncate -s 100G "$EXPORT/hole"
    check "a listener keeps the module loaded" expect 1 'in use' rmmod rdmaport_nfs
    if runs_whole; then
        check "IPv6, with two connections" mounts_over_ipv6
        check "mounts and listeners keep to their network namespace" keeps_to_its_namespace
    fi
    require "v3 mounts again" mount_peer 3
    check "a mount keeps the module loaded" stays_while_mounted
    check "killed readers spare the other writers" a_kill_spares_others
    if [[ $LAB_DEVICE == iwarp ]]; then
        skip "a device's removal" "software iWARP has no device to remove"
    else
        check "the client's device is replaced under load" survives 1 client replace_device
        check "the server's device is replaced under load" survives 1 server replace_device
    fi
    if runs_whole; then
        check "32 MiB are written back with 16 MiB of memory left" writes_without_memory "$MOUNT/large" "$EXPORT/large"
    fi
    require "with the server dead, a kill and umount -f end their readers" outlives_its_server
    if runs_whole; then check "a soft mount times out, and recovers" a_soft_mount_times_out; fi
}

unload() {
    unload_transport
    rmmod rdmaport
}

guest() {
    require "the link can be cut" set_loss add 0
    require "knfsd is set up" set_up_side ledger
    check "beside rpcrdma the module says what to do, and it has no alias" yields_to_rpcrdma
    require "our module serves" switch_to ours
    if [[ $LAB_DEVICE == iwarp ]]; then
        skip "against rpcrdma" "it cannot use software iWARP"
    elif runs_whole; then
        require "the peer's rpcrdma serves" on_peer switch_to stock
        exercise "ours to stock" here on_peer
        exercise "stock to ours" on_peer here
    fi
    require "the peer's module serves" on_peer switch_to ours
    exercise "ours to ours" here on_peer
    endure
    check "the modules unload, and the ledger balances" unload
    check "so do the peer's" on_peer unload
}

peer() {
    require "the link can be cut" set_loss add 0
    require "knfsd is set up" set_up_side ledger
    take_orders
}

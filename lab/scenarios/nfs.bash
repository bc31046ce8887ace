# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Linux's NFS server and client, for the NFS scenarios.

# shellcheck source=lab/scenarios/memory.bash
source "$LAB_ROOT/lab/scenarios/memory.bash"

EXPORT=/srv/export
MOUNT=/mnt/nfs
TRACING=/sys/kernel/tracing

build_sweep() { cc -O2 -Wall -Wextra -Werror -o sweep "$LAB_HERE/nfs-parts/sweep.c"; }

# start_knfsd [RPC.NFSD OPTIONS...]. The export demands a reserved port unless EXPORT_OPTIONS says otherwise.
start_knfsd() {
    modprobe -a nfsd rpcrdma nfsv3 nfsv4
    echo '_rpc:x:199:65534::/run/rpcbind:/usr/sbin/nologin' >> /etc/passwd
    mkdir -p $EXPORT $MOUNT /var/lib/nfs/{v4recovery,rpc_pipefs} /run/rpcbind
    touch /var/lib/nfs/{etab,rmtab}
    mount -t tmpfs export $EXPORT
    mount -t nfsd nfsd /proc/fs/nfsd
    mountpoint -q $TRACING || mount -t tracefs tracefs $TRACING
    echo 1048576 > /proc/fs/nfsd/max_block_size
    rpcbind
    exportfs -i -o "rw,no_root_squash,no_subtree_check,fsid=0,${EXPORT_OPTIONS:-secure}" "*:$EXPORT"
    rpc.mountd
    rpc.nfsd -G 10 -L $((30 * LAB_PATIENCE)) "$@" 4
    eventually end_grace
}

end_grace() {
    echo Y > /proc/fs/nfsd/v4_end_grace
    [[ $(< /proc/fs/nfsd/v4_end_grace) == Y ]]
}

# mount_rdma VERSION ADDR PORT. Version 3's MOUNT protocol stays on TCP, and goes straight to the server: MOUNT_HOST.
mount_rdma() {
    local path=/ options=vers=$1,proto=rdma,port=$3,lookupcache=positive
    if [[ $1 == 3 ]]; then
        path=$EXPORT
        options+=,nolock,mountproto=tcp,mounthost=${MOUNT_HOST:-127.0.0.1}
    fi
    within 60 mount.nfs "$2:$path" $MOUNT -o "$options"
    grep -E " $MOUNT .*vers=$1,.*proto=rdma" /proc/mounts
}

# Proves the transport, and that each kind of chunk was used without a fault. The last mount is the only one.
rdma_carried_it() {
    local fields
    read -ra fields < <(grep 'xprt:' /proc/self/mountstats)
    note "mountstats: ${fields[1]}, ${fields[7]} calls, read/write/reply chunks ${fields[12]}/${fields[13]}/${fields[14]}"
    equal rdma "${fields[1]}"
    ((fields[12] > 0 && fields[13] > 0 && fields[14] > 0))
    equal "0 bad XIDs, 0 bad replies" "${fields[9]} bad XIDs, ${fields[21]} bad replies"
}

checksums_of() { (cd "$1" && find . -type f -print0 | sort -z | xargs -0 cksum | cksum); }

copies_a_tree() {
    local expected
    expected=$(checksums_of "$LAB_ROOT/core")
    cp -r "$LAB_ROOT/core" "$MOUNT/$1/tree"
    equal "$expected" "$(checksums_of "$EXPORT/$1/tree")"
    forget_cached_data
    equal "$expected" "$(checksums_of "$MOUNT/$1/tree")"
}

# sweeps KIND FOLDER
sweeps() {
    mkdir -p "$EXPORT/$2"
    within 240 "$LAB_WORK/sweep" "$1" "$MOUNT/$2" "$EXPORT/$2"
}

fio_verifies() {
    expect 0 'err= 0' within 120 fio --name=verify --filename="$MOUNT/$1/fio" --size=4m --rw=randwrite --direct=1 \
        --bsrange=1k-256k --ioengine=libaio --iodepth=8 --verify=crc32c --verify_fatal=1 --verify_state_save=0
}

holds_a_delegation() {
    : < "$1"
    grep -q DELEG /proc/locks
}

# A write on the server recalls the delegation that an open earned.
callback_arrives() {
    echo before > "$EXPORT/$1/delegated"
    eventually holds_a_delegation "$MOUNT/$1/delegated"
    exec {held}< "$MOUNT/$1/delegated"
    : > $TRACING/trace
    echo 1 | tee $TRACING/events/{rpcrdma/xprtrdma_cb_call,nfs4/nfs4_cb_recall}/enable
    echo after > "$EXPORT/$1/delegated"
    grep xprtrdma_cb_call $TRACING/trace
    grep nfs4_cb_recall $TRACING/trace
    exec {held}<&-
    equal after "$(< "$MOUNT/$1/delegated")"
}

has_begun() { [[ -s $1 ]]; }

# survives_restart FOLDER COMMAND...: the command kills and restarts the bridge. The copy cannot end before that,
# since its second half is held back.
survives_restart() {
    head -c 8M /dev/urandom > half
    rm -f restarted
    # shellcheck disable=SC2016
    start copy bash -c '{ cat half; until [[ -e restarted ]]; do sleep 0.2; done; cat half; } |
        dd of="$0" bs=256k iflag=fullblock oflag=direct' "$MOUNT/$1/big"
    eventually has_begun "$EXPORT/$1/big"
    note "the bridge was killed at byte $(stat -c %s "$EXPORT/$1/big") of 16 MiB"
    "${@:2}"
    touch restarted
    finish copy
    equal "$(cat half half | cksum)" "$(cksum < "$EXPORT/$1/big")"
    rm "$EXPORT/$1/big"
}

# exercise_mount VERSION ADDR PORT RESTART_COMMAND...
exercise_mount() {
    mkdir "$EXPORT/v$1"
    require "v$1: Linux mounts with proto=rdma" mount_rdma "$1" "$2" "$3"
    check "v$1: a source tree is copied and read back" copies_a_tree "v$1"
    check "v$1: 10,000 names are listed" sweeps names names
    check "v$1: symlinks of 1 to 4095 bytes" sweeps symlinks "v$1"
    check "v$1: every size near each threshold" sweeps sizes "v$1"
    check "v$1: fio verifies" fio_verifies "v$1"
    if [[ $1 == 4.[12] ]]; then check "v$1: a callback arrives over the backchannel" callback_arrives "v$1"; fi
    check "v$1: mountstats shows RDMA and its chunks" rdma_carried_it
    if [[ $1 == 3 || $1 == 4.1 ]]; then
        check "v$1: a copy survives killing the bridge" survives_restart "v$1" "${@:4}"
    fi
    require "v$1: it unmounts" within 60 umount $MOUNT
}

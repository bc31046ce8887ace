# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck source-path=SCRIPTDIR
# Two guests, each with knfsd and with either rdmaport_nfs or rpcrdma. guest() directs both.
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/nfs.bash"

# set_up_side [ledger]
# shellcheck disable=SC2120
set_up_side() {
    # shellcheck disable=SC2119 # It needs no options.
    start_knfsd
    rpc.nfsd 0
    load_rdmaport "$@"
}

start_nfsd() {
    rpc.nfsd -G 10 -L $((30 * LAB_PATIENCE)) 4
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
}

unload_transport() {
    rpc.nfsd 0
    if [[ -d /sys/module/rpcrdma ]]; then eventually rmmod rpcrdma; fi
    if [[ -d /sys/module/rdmaport_nfs ]]; then eventually rmmod rdmaport_nfs; fi
}

# switch_to ours|stock
switch_to() {
    unload_transport
    if [[ $1 == ours ]]; then insmod "$KERNEL_BUILD/nfs/rdmaport_nfs.ko"; else modprobe rpcrdma; fi
    start_nfsd
    eventually end_grace
}

# mount_peer VERSION
mount_peer() { MOUNT_HOST=$LAB_PEER_ADDR mount_rdma "$1" "$LAB_PEER_ADDR" 20049; }
unmount() { within 60 umount "$MOUNT"; }

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck source-path=SCRIPTDIR
# Two guests, each with knfsd and with either rdmaport_nfs or rpcrdma. guest() directs both, and peer() obeys.
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/nfs.bash"

# on guest|peer COMMAND...
on() {
    if [[ $1 == guest ]]; then
        "${@:2}"
        return
    fi
    local answer=answer.$EPOCHREALTIME
    printf '%q ' "$answer" "${@:2}" > "$LAB_OUT/draft"
    mv "$LAB_OUT/draft" "$LAB_OUT/order"
    await "$answer"
    echo "$(< "$LAB_OUT/output")"
    return "$(< "$LAB_OUT/status")"
}

obey() {
    local order=()
    until other_side_is_done; do
        if [[ ! -e $LAB_OUT/order ]]; then
            nap 0.1
            continue
        fi
        eval "order=($(< "$LAB_OUT/order"))"
        rm "$LAB_OUT/order"
        (
            set -eE -o pipefail
            trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR
            "${order[@]:1}"
        ) > "$LAB_OUT/output"
        echo $? > "$LAB_OUT/status"
        signal "${order[0]}"
    done
}

set_up_side() {
    # shellcheck disable=SC2119 # It needs no options.
    start_knfsd
    rpc.nfsd 0
    load_rdmaport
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

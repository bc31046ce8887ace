# SPDX-License-Identifier: MIT OR GPL-2.0-only
# lab-about: our client reaches knfsd's RDMA port: ping nfs, the reverse bridge, and the kernel module
# lab-runs: 6.1/rxe 6.12/siw
# lab-quick: 6.12/siw
# lab-packages: nfs-kernel-server libnfs-utils

# shellcheck source=lab/scenarios/nfs.bash
source "$LAB_HERE/nfs.bash"
# shellcheck source=lab/scenarios/kernel.bash
source "$LAB_HERE/kernel.bash"

prepare() {
    build_modules tests
    build_modules external EXT="$LAB_HERE/nfs-parts"
}

# TCP is on the device's address only, so port 2049 on loopback is free for the bridge.
start_server() {
    start_knfsd --host "$LAB_ADDR"
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
    head -c 3000001 /dev/urandom > original
}

start_bridge() {
    start "$1" rdmaport bridge nfs "${@:2}"
    await_output "$1" "listening on .* via verbs"
}

rdma_operations() { echo $(($(< /proc/sys/sunrpc/svc_rdma/rdma_stat_"$1"))); }

# knfsd's own counters must show that it read and wrote the data by RDMA.
over_rdma() {
    local reads writes
    reads=$(rdma_operations read) writes=$(rdma_operations write)
    "$@"
    (($(rdma_operations read) > reads && $(rdma_operations write) > writes))
}

# Debian 12's nfs-cp cannot write a large file with NFSv4, over plain TCP either.
libnfs_copies() {
    within 60 nfs-cp original "nfs://127.0.0.1$EXPORT/up"
    cmp original "$EXPORT/up"
    within 60 nfs-cp "nfs://127.0.0.1$EXPORT/up" down-3
    cmp original down-3
    within 60 nfs-cp "nfs://127.0.0.1//up?version=4" down-4
    cmp original down-4
}

module_copies() {
    cp original "$EXPORT/source"
    : > "$EXPORT/copy"
    load_modules ledger
    insmod "$KERNEL_BUILD/nfs-parts/nfs_copy.ko" server="$LAB_ADDR"
    rmmod nfs_copy
    unload_modules
    cmp original "$EXPORT/copy"
}

# Linux's client, our RDMA server, TCP, our RDMA client, knfsd.
both_bridges_carry_a_mount() {
    start_bridge forward --from "rdma://$LAB_ADDR:20050" --to tcp://127.0.0.1 --allow "$LAB_ADDR"
    mount_rdma 4.1 "$LAB_ADDR" 20050
    mkdir "$MOUNT/both"
    cp original "$MOUNT/both/file"
    forget_cached_data
    cmp original "$MOUNT/both/file"
    equal file "$(ls "$MOUNT/both")"
    callback_arrives both
    rdma_carried_it
    umount "$MOUNT"
    stop forward
}

guest() {
    require "knfsd serves RDMA" start_server
    check "ping nfs lists its versions" expect 0 'via verbs: versions 3 4.0 4.1 4.2; 64 credits; inline 4096' \
        rdmaport ping nfs "$LAB_ADDR" --timeout $((20 * LAB_PATIENCE))
    require "the reverse bridge listens" start_bridge reverse --from tcp://127.0.0.1 --to "rdma://$LAB_ADDR"
    check "nfs-cp copies both ways with NFSv3, and reads with NFSv4" over_rdma libnfs_copies
    check "a mount and its callback cross both bridges" over_rdma both_bridges_carry_a_mount
    check "the reverse bridge stops cleanly" stop reverse
    check "the kernel module copies a file" over_rdma module_copies
}

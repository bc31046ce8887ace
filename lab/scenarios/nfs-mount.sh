# SPDX-License-Identifier: MIT OR GPL-2.0-only
# lab-about: Linux's NFS client mounts knfsd's TCP port through `bridge nfs`, over rdma-core
# lab-runs: 6.12/rxe
# lab-packages: nfs-kernel-server fio
# lab-timeout: 900

# shellcheck source=lab/scenarios/nfs.bash
source "$LAB_HERE/nfs.bash"

prepare() { build_sweep; }

start_bridge() {
    start bridge rdmaport bridge nfs --from "rdma://$LAB_ADDR" --to tcp://127.0.0.1 --allow "$LAB_ADDR" "$@"
    await_output bridge "listening on $LAB_ADDR:20049 via verbs"
}

restart_bridge() {
    stop bridge KILL || true
    start_bridge --reserved-port
}

an_ordinary_port_is_turned_away() {
    start_bridge
    expect 32 'not permitted' within 60 mount.nfs "$LAB_ADDR:/" "$MOUNT" -o vers=4.1,proto=rdma,port=20049
    stop bridge
}

guest() {
    require "knfsd serves TCP" start_knfsd
    check "without --reserved-port, a secure export refuses the bridge" an_ordinary_port_is_turned_away
    require "the bridge listens" start_bridge --reserved-port
    for version in 3 4.0 4.1 4.2; do
        exercise_mount $version "$LAB_ADDR" 20049 restart_bridge
    done
    check "the bridge stops cleanly" stop bridge
}

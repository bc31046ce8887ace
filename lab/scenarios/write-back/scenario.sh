# SPDX-License-Identifier: MIT OR GPL-2.0-only
# lab-about: write-back through rdmaport.ko in a guest that is out of memory, across two reconnects
# lab-runs: 6.1/rxe 6.1/iwarp
# lab-packages: nfs-kernel-server
# lab-memory: 384
# lab-timeout: 900

# shellcheck source=lab/scenarios/nfs.bash
source "$LAB_HERE/../nfs.bash"
# shellcheck source=lab/scenarios/kernel.bash
source "$LAB_HERE/../kernel.bash"

SPARE_MIB=16
WRITTEN_MIB=48

prepare() { build_modules external EXT="$LAB_HERE"; }

data() { periodic_data $WRITTEN_MIB; }

load_disk() {
    load_rdmaport
    insmod "$KERNEL_BUILD/write-back/nfs_disk.ko" server="$LAB_PEER_ADDR"
}

write_everything() {
    data | within 600 dd of=/dev/nfs_disk bs=64k iflag=fullblock conv=fsync 2> copied
    grep "^$((WRITTEN_MIB << 20)) bytes" copied
}

memory_was_short() {
    note "$(($(reclaimed_pages) - $1)) pages were reclaimed, $(vm_event pgsteal_direct) of them directly"
    (($(reclaimed_pages) - $1 > (WRITTEN_MIB - 2 * SPARE_MIB) * 256))
    equal 0 "$(vm_event oom_kill)"
}

guest() {
    local before
    require "the server is up" await listening
    require "the disk appears" load_disk
    require "only $SPARE_MIB MiB are left" use_up_memory $SPARE_MIB
    before=$(reclaimed_pages)
    check "$WRITTEN_MIB MiB are written back" write_everything
    check "that took reclaim, and killed no process" memory_was_short "$before"
    check "it took two reconnects" counter_exceeds rpc_reconnects 1
    signal written
    rm hog/all
    check "the modules unload" rmmod nfs_disk rdmaport
}

start_bridge() {
    start bridge rdmaport bridge nfs --from "rdma://$LAB_ADDR" --to tcp://127.0.0.1 --allow "$LAB_PEER_ADDR" \
        --reserved-port
    await_output bridge "listening on"
}

has_mib() { (($(stat -c %s $EXPORT/disk) >= $1 << 20)); }

restart_bridge_at() {
    eventually has_mib "$1"
    stop bridge KILL || true
    start_bridge
}

holds_the_data() { equal "$(data | cksum)" "$(cksum < $EXPORT/disk)"; }

peer() {
    require "knfsd serves TCP" start_knfsd
    : > $EXPORT/disk
    require "the bridge listens" start_bridge
    signal listening
    for mib in 16 28; do
        require "the server restarts after $mib MiB" restart_bridge_at $mib
    done
    require "the guest finishes" await written
    check "the server has every byte" holds_the_data
}

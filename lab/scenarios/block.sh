# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: fio verifies examples/block as a disk, kernel to kernel, across a cut link and with the ledger
# lab-runs: 6.1/rxe 6.12/rxe 6.12/siw newest/iwarp
# lab-packages: fio
# lab-timeout: 900
source "$LAB_HERE/storage.bash"

DISK=/dev/rdmaport0
MIB=8
DEEP=(--filename="$DISK" --direct=1 --ioengine=libaio --iodepth=32)

prepare() { build_modules ledger external EXT="$LAB_ROOT/linux/kernel/block"; }

load_block() { insmod "$KERNEL_BUILD/block/rdmaport_block.ko" "$@"; }
serve() { load_block serve="$LAB_ADDR" mib=$MIB; }

attach() {
    load_block attach="$LAB_PEER_ADDR" dead_peer_s=4 "$@"
    equal $((MIB << 20)) "$(blockdev --getsize64 $DISK)"
}

# Every command exposed its pages once, as they lay, and every reply closed them.
pages_went_in_place() {
    note "$(counter wr_sends) commands"
    (($(counter keys_invalidated_by_peer) > 0))
    equal 0 "$(counter mem_bounces)"
    if (($(counter cm_established) == 1)); then equal "$(counter wr_sends)" "$(counter keys_invalidated_by_peer)"; fi
}

# under_load COMMAND...: it must break the connection.
under_load() {
    local connections
    connections=$(counter cm_established)
    start_load "${DEEP[@]}" --bsrange=4k-128k
    "$@"
    eventually counter_exceeds cm_established "$connections"
    end_load
}

failures() { echo $(($(counter cm_failures) + $(counter cm_closed))); }
failures_exceed() { (($(failures) > $1)); }

cut_link() {
    local before
    before=$(failures)
    set_loss change 100
    eventually failures_exceed "$before"
    set_loss change 0
}

stays_while_open() {
    exec 3< $DISK
    expect 1 "in use" rmmod rdmaport_block
}

# A RAM disk that has been made anew is not the one that we wrote to.
lost_disk_is_noticed() {
    rmmod rdmaport_block
    attach patience_s=5
    on_peer rmmod rdmaport_block
    on_peer serve
    eventually has_logged "another disk"
    expect 1 "Input/output error" within 120 dd if=$DISK of=/dev/null count=1 iflag=direct
}

guest() {
    require "the link can be cut" set_loss add 0
    require "the ledger loads" load_rdmaport ledger
    require "the target serves" on_peer serve
    check "a port with no target is refused" expect 1 "refused" load_block attach="$LAB_PEER_ADDR:9"
    require "the disk appears" attach
    check "direct I/O of 512 B to 256 KiB, 32 deep, is verified" verified_io "${DEEP[@]}" --bsrange=512-256k
    check "so is I/O that starts within a page" verified_io "${DEEP[@]}" --bs=64k --iomem_align=512 --size=2m
    check "so is I/O through the page cache" verified_io --filename=$DISK --bs=16k --size=4m --end_fsync=1
    check "no page was copied, and replies invalidated the keys" pages_went_in_place
    check "a cut link loses nothing" under_load cut_link
    if [[ $LAB_DEVICE != iwarp ]]; then
        check "nor does the removal of our device" under_load replace_device
        check "nor that of the target's" under_load on_peer replace_device
    fi
    check "the module stays while its disk is open" stays_while_open
    check "a target that has lost its disk gives errors, not zeros" lost_disk_is_noticed
    check "the modules unload, and the ledger balances" rmmod rdmaport_block rdmaport
}

peer() {
    require "the ledger loads" load_rdmaport ledger
    take_orders
    check "the modules unload, and the ledger balances" rmmod rdmaport_block rdmaport
}

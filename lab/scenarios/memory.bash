# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For scenarios in which a file system is short of memory.

forget_cached_data() { echo 1 > /proc/sys/vm/drop_caches; }
vm_event() { awk -v name="$1" '$1 == name { print $2 }' /proc/vmstat; }
reclaimed_pages() { echo $(($(vm_event pgsteal_kswapd) + $(vm_event pgsteal_direct))); }

# periodic_data MIB. Its period is odd, so no two pages are alike.
periodic_data() { head -c "$1"M < <(yes "$(seq -s ' ' 20001)."); }

# use_up_memory SPARE_MIB
# Without swap, nothing can evict a tmpfs. Dirty pages may then take half of what is left. If they took nearly all,
# the writer's own page faults would bring out the OOM killer whenever the server is away, as with any stalled disk.
use_up_memory() {
    local available_kib
    mkdir hog
    mount -t tmpfs -o size=100% hog hog
    forget_cached_data
    available_kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
    fallocate -l $((available_kib - $1 * 1024))K hog/all
    echo 50 > /proc/sys/vm/dirty_ratio
    echo 30 > /proc/sys/vm/dirty_background_ratio
    grep -E '^Mem(Free|Available):' /proc/meminfo
}

# writes_without_memory FILE SERVERS_FILE: twice as much as there is room for. The peer serves it (storage.bash).
writes_without_memory() {
    local before
    use_up_memory 16
    before=$(reclaimed_pages)
    periodic_data 32 | within 600 dd of="$1" bs=64k iflag=fullblock conv=fsync
    umount hog
    (($(reclaimed_pages) - before > 8 * 256))
    equal 0 "$(vm_event oom_kill)"
    equal "$(periodic_data 32 | cksum) $2" "$(on_peer cksum "$2")"
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: Linux mounts trans=rdmaport through bridge 9p to diod, whose server stalls, restarts and is cut off
# lab-runs: 6.12/rxe 6.12/siw 6.12/iwarp 6.1/siw newest/iwarp
# lab-packages: diod fio
# lab-memory: 512
# lab-timeout: 900
source "$LAB_HERE/storage.bash"
source "$LAB_HERE/memory.bash"

EXPORT=/srv/9p
MOUNT=/mnt/9p
DIOD=127.0.0.1:564
MODULE=$KERNEL_BUILD/9p/rdmaport_9p.ko
NAMES=3000
# diod gives every file the version 0, which tells Linux 6.4 and later not to cache it.
CACHED=cache=loose,ignoreqv
# diod passes O_DIRECT on, and 6.1's tmpfs refuses it. A mount without `cache=` sends each read and write even so.
DIRECT=1
if [[ ${LAB_KERNEL-} == 6.1 ]]; then DIRECT=0; fi

prepare() { build_modules ledger 9p; }

# ---- The peer

# diod takes a file of the guest's overlay for a mount point, as its device number is not its folder's.
start_diod() {
    mount --mkdir -t tmpfs export "$EXPORT"
    mkdir "$EXPORT/many"
    seq -f "$EXPORT/many/name-%05g" $NAMES | xargs touch
    echo hello > "$EXPORT/greeting"
    start diod diod --foreground --no-auth --config-file /dev/null --nwthreads 4 --listen "$DIOD" --export "$EXPORT"
    eventually diodls --server "$DIOD" --aname "$EXPORT" .
}

start_bridge() {
    start bridge rdmaport bridge 9p --from "rdma://$LAB_ADDR" --to "tcp://$DIOD" --provider "$PROCESS_PROVIDER" \
        --allow 10.0.0.0/24
    await_output bridge "listening on"
}

signal_diod() { kill -"$1" "$(pid_of diod)"; }
kill_bridge() { stop bridge KILL || true; }

peer() {
    require "diod serves" start_diod
    require "the bridge listens" start_bridge
    signal listening
    take_orders
    check "the bridge stops cleanly" stop bridge
}

# ---- The guest

options() { echo "trans=rdmaport,aname=$EXPORT,uname=root,access=user${1:+,$1}"; }
mount_with() { within 60 mount -t 9p -o "$(options "${1:-}")" "${2:-$LAB_PEER_ADDR}" "$MOUNT"; }
unmount() { within 60 umount "$@" "$MOUNT"; }
works() { equal hello "$(within 60 cat "$MOUNT/greeting")"; }
is_broken() { expect 1 "Input/output error" within 120 cat "$MOUNT/greeting"; }

load_adapter() {
    mkdir -p "$MOUNT"
    modprobe 9p
    load_rdmaport ledger
    equal "" "$(modinfo -F alias "$MODULE")"
    insmod "$MODULE"
}

# is_refused WORDS OPTIONS [SOURCE]
is_refused() {
    expect 32 "" mount_with "${@:2}"
    has_logged "$1"
}

mistakes_are_explained() {
    is_refused "numeric IP address" "" server.example
    is_refused "rq must be" rq=1
    is_refused "privport is not supported" privport
    is_refused "$LAB_PEER_ADDR:9: " port=9
}

mounts() {
    mount_with
    expect 0 "trans=rdmaport,provider=$KERNEL_PROVIDER" grep " $MOUNT 9p " /proc/mounts
    works
}

listing_is_whole() { equal "$(seq -f name-%05g $NAMES)" "$(within 120 ls "$MOUNT/many")"; }

cut_link_briefly() {
    start_load --directory="$MOUNT" --direct=$DIRECT --bs=32k --size=1m --numjobs=2
    set_loss change 100
    nap 2
    set_loss change 0
    end_load
}

# As for trans=rdma, 6.12's client allocates each message in one piece, and above 32 KiB gives up when that is hard.
writes_back_without_memory() {
    mount_with $CACHED,msize=32768
    writes_without_memory "$MOUNT/large" "$EXPORT/large"
    unmount
}

# waits_in_9p NAME COUNT: a flush is a second call inside the first.
waits_in_9p() { (($(grep -c p9_client_rpc "/proc/$(pid_of "$1")/stack") == $2)); }

start_reader() {
    start "$1" cat "$MOUNT/greeting"
    eventually waits_in_9p "$1" 1
}

# With rq=2 one request fills the window. The second reader's never leaves, and the first one's is flushed.
killed_readers_end() {
    mount_with rq=2
    on_peer signal_diod STOP
    start_reader sent
    start unsent stat -f "$MOUNT"
    eventually waits_in_9p unsent 1
    stop unsent KILL || true
    has_ended unsent
    kill -KILL "$(pid_of sent)"
    eventually waits_in_9p sent 2
    on_peer signal_diod CONT
    eventually has_ended sent
    works
    verified_io --directory="$MOUNT" --direct=$DIRECT --bs=8k --size=128k --numjobs=8
    unmount
}

forced_unmount_needs_no_server() {
    mount_with
    on_peer signal_diod STOP
    unmount --force --no-canonicalize
    on_peer signal_diod CONT
}

# The killed reader waits for its flush, and keeps the mount busy.
forced_unmount_frees_a_reader() {
    mount_with
    on_peer signal_diod STOP
    start_reader stuck
    kill -KILL "$(pid_of stuck)"
    eventually waits_in_9p stuck 2
    expect 32 "busy" unmount --force --no-canonicalize
    eventually has_ended stuck
    unmount --no-canonicalize
    on_peer signal_diod CONT
}

# Counts the lines whose writes have returned.
write_lines() {
    local line=0
    while echo $((++line)) >&3; do echo "$line" > "$LAB_TMP/acknowledged"; done 3> "$MOUNT/lines"
}

has_written() { [[ -s $LAB_TMP/acknowledged ]] && (($(< "$LAB_TMP/acknowledged") + 0 > $1)); }

restart_loses_no_acknowledged_write() {
    local count
    mount_with
    start writer write_lines
    eventually has_written 20
    on_peer kill_bridge
    expect 0 "Input/output error" finish writer
    is_broken
    unmount
    on_peer start_bridge
    mount_with
    count=$(< "$LAB_TMP/acknowledged")
    equal "$(seq "$count")" "$(head -n "$count" "$MOUNT/lines")"
    unmount
}

# ends_the_mount COMMAND...: while a reader waits.
ends_the_mount() {
    mount_with
    on_peer signal_diod STOP
    start_reader reader
    "$@"
    expect 1 "Input/output error" finish reader
    is_broken
    unmount
    set_loss change 0
    on_peer signal_diod CONT
}

cut_link_for_good() { set_loss change 100; }
remove_device() { within 120 rdma link delete "$LAB_DEVICE_NAME"; }

# A namespace with no interface must not reach the server through ours.
namespace_is_respected() {
    expect 32 "" within 60 unshare --net mount -t 9p -o "$(options timeout=3000)" "$LAB_PEER_ADDR" "$MOUNT"
}

# The mount keeps the namespace, although no process is left in it.
mounts_from_a_namespace() {
    ip netns add own
    ip link add link "$LAB_NETDEV" name v0 netns own type macvlan
    ip -n own address add 10.0.0.3/24 dev v0
    ip -n own link set v0 up
    within 60 nsenter --net=/run/netns/own mount -t 9p -o "$(options)" "$LAB_PEER_ADDR" "$MOUNT"
    expect 0 "10.0.0.3" nsenter --net=/run/netns/own ss -tn
    ip netns delete own
    works
    unmount
}

guest() {
    require "the link can be cut" set_loss add 0
    require "the adapter loads, and has no alias" load_adapter
    require "the server is up" await listening
    check "wrong options and a wrong port are explained" mistakes_are_explained
    require "it mounts" mounts
    check "the module stays while it is mounted" expect 1 "in use" rmmod rdmaport_9p
    check "direct I/O by 40 threads is verified" \
        verified_io --directory="$MOUNT" --direct=$DIRECT --bsrange=512-128k --size=256k --numjobs=40
    check "$NAMES names are listed" listing_is_whole
    check "a link that is cut for 2 s loses nothing" cut_link_briefly
    require "it unmounts" unmount
    require "it mounts with a cache and short messages" mount_with $CACHED,msize=8192
    check "buffered I/O is verified" verified_io --directory="$MOUNT" --bs=16k --size=2m --end_fsync=1
    require "it unmounts again" unmount
    if runs_whole; then check "32 MiB are written back with 16 MiB of memory left" writes_back_without_memory; fi
    require "killed readers end, and the mount works on" killed_readers_end
    require "umount -f needs no answer" forced_unmount_needs_no_server
    require "and frees a reader that waits" forced_unmount_frees_a_reader
    require "a restart of the server fails the mount, and loses no acknowledged write" restart_loses_no_acknowledged_write
    check "a mount uses its maker's network namespace" namespace_is_respected
    if [[ $LAB_DEVICE == iwarp ]]; then check "and works in one that has a route" mounts_from_a_namespace; fi
    echo 4 > /sys/module/rdmaport_9p/parameters/dead_peer_s
    require "a dead server fails what waits for it" ends_the_mount cut_link_for_good
    echo 60 > /sys/module/rdmaport_9p/parameters/dead_peer_s
    if [[ $LAB_DEVICE != iwarp ]]; then require "so does a removed device" ends_the_mount remove_device; fi
    check "the modules unload, and the ledger balances" rmmod rdmaport_9p rdmaport
}

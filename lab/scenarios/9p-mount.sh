# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: Linux mounts trans=rdma through bridge 9p to diod, and diod's tools use our client and server
# lab-runs: 6.1/rxe 6.12/siw
# lab-quick: 6.12/siw
# lab-packages: diod

EXPORT=$LAB_TMP/export
MOUNT=$LAB_TMP/mount
DIOD=127.0.0.1:564
REVERSE=127.0.0.1:565

diod_serves() {
    mkdir "$EXPORT" "$MOUNT"
    if [[ $LAB_DEVICE == rxe ]]; then head -c 200001 /dev/urandom; else head -c 3000001 /dev/urandom; fi > original
    mkdir "$EXPORT/many"
    seq -f "$EXPORT/many/name-%05g" 10000 | xargs touch
    start diod diod --foreground --no-auth --config-file /dev/null --nwthreads 4 --listen "$DIOD" --export "$EXPORT"
    eventually diodls --server "$DIOD" --aname "$EXPORT" .
}

# bridge NAME FROM TO
bridge() {
    start "$1" rdmaport bridge 9p --from "$2" --to "$3" --provider verbs --allow "$LAB_ADDR/32" --allow 127.0.0.1/32
    await_output "$1" "listening on"
}

# mount_with MSIZE [OPTION]: MSIZE is what the two ends must agree on. diod takes 65536 at most.
mount_with() {
    within 60 mount -t 9p -o "trans=rdma,aname=$EXPORT,uname=root,access=user${2:+,$2}" "$LAB_ADDR" "$MOUNT"
    expect 0 "msize=$1,trans=rdma" grep " $MOUNT 9p " /proc/mounts
}

file_goes_both_ways() {
    rm -f "$EXPORT/copy"
    within 120 dd if=original of="$MOUNT/copy" bs=1M status=none
    cmp original "$EXPORT/copy"
    within 120 dd if="$MOUNT/copy" of=back bs=1M status=none
    cmp original back
}

# More readers than the client has receives.
window_fills() {
    local part readers=()
    for part in {0..39}; do
        dd if="$MOUNT/copy" of="part$part" bs=75001 skip="$part" count=1 iflag=fullblock status=none &
        readers+=($!)
    done
    for part in "${readers[@]}"; do wait "$part"; done
    cat part{0..39} | cmp - original
}

listing_is_whole() { equal "$(ls "$EXPORT/many")" "$(within 120 ls "$MOUNT/many")"; }

# check_sustained TEXT COMMAND... Each time rxe's timer fires, it counts any unacknowledged request as lost.
check_sustained() {
    if [[ $LAB_DEVICE == rxe ]]; then
        skip "$1" "Linux's client allows no retransmission, which sustained traffic on rxe needs"
    else
        check "$@"
    fi
}

# waits_in_9p NAME COUNT: a flush is a second call inside the first.
waits_in_9p() { (($(grep -c p9_client_rpc "/proc/$(pid_of "$1")/stack") == $2)); }

# The stopped server leaves the request unanswered, so the signal makes the client send Tflush.
interrupted_request_is_flushed() {
    kill -STOP "$(pid_of diod)"
    start reader cat "$MOUNT/copy"
    eventually waits_in_9p reader 1
    kill -TERM "$(pid_of reader)"
    eventually waits_in_9p reader 2
    kill -CONT "$(pid_of diod)"
    eventually has_ended reader
    within 120 cmp original "$MOUNT/copy"
}

diod_tools_work_back_to_back() {
    within 120 diodcat --server "$REVERSE" --aname "$EXPORT" copy | cmp - original
    equal 10000 "$(within 120 diodls --server "$REVERSE" --aname "$EXPORT" many | grep -c name-)"
}

guest() {
    require "the 9P client loads" modprobe -a 9p 9pnet_rdma
    require "diod serves" diod_serves
    require "the bridge listens" bridge forward "rdma://$LAB_ADDR:5640" "tcp://$DIOD"
    require "Linux mounts with default options" mount_with 65536
    check "a file goes both ways" file_goes_both_ways
    check_sustained "40 readers at once" window_fills
    check "an interrupted request leaves the session working" interrupted_request_is_flushed
    require "it unmounts" within 60 umount "$MOUNT"
    require "Linux mounts with msize 8192" mount_with 8192 msize=8192
    check "a file goes both ways in short messages" file_goes_both_ways
    check_sustained "10,000 names are listed" listing_is_whole
    require "it unmounts again" within 60 umount "$MOUNT"
    require "the reverse bridge listens" bridge reverse "tcp://$REVERSE" "rdma://$LAB_ADDR:5640"
    check "diod's tools work through our client and server" diod_tools_work_back_to_back
    check "the reverse bridge stops cleanly" stop reverse
    check "the bridge stops cleanly" stop forward
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: NFS reads and writes on rdmaport_nfs.ko beside rpcrdma; reports times, and never fails on them
# lab-runs: 6.12/rxe 6.12/siw
# lab-packages: nfs-kernel-server
# lab-timeout: 900
source "$LAB_HERE/nfs-pair.bash"

ROUNDS=5
WORKS=("4k write" "4k read" "1M write" "1M read")
declare -A CALLS=([4k]=400 [1M]=12)

prepare() { build_modules nfs; }

# time_calls SIZE read|write: microseconds for each call, by dd's own clock. O_DIRECT makes each block one call.
time_calls() {
    local files=(if=/dev/zero of="$MOUNT/file" oflag=direct conv=notrunc)
    if [[ $2 == read ]]; then files=(if="$MOUNT/file" of=/dev/null iflag=direct); fi
    dd "${files[@]}" bs="$1" count="${CALLS[$1]}" 2>&1 |
        awk -v calls="${CALLS[$1]}" '/copied/ { printf "%d\n", $(NF - 3) * 1e6 / calls }'
}

# measure ours|stock, at both ends. The first pass warms up.
measure() {
    local work pass
    switch_to "$1"
    on_peer switch_to "$1"
    mount_peer 3
    for pass in warm-up "$1"; do
        for work in "${WORKS[@]}"; do time_calls "${work% *}" "${work#* }" >> "$pass $work"; done
    done
    unmount
}

median() { sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }

# The order alternates, and a ratio is taken within each round.
race() {
    local round work names=(ours stock) percent
    for ((round = 0; round < ROUNDS; ++round)); do
        measure "${names[round % 2]}"
        measure "${names[1 - round % 2]}"
    done
    for work in "${WORKS[@]}"; do
        percent=$(paste "ours $work" "stock $work" | awk '{ printf "%d\n", 100 * $1 / $2 }' | median)
        note "$work, emulated: rpcrdma $(median < "stock $work") us, ours $(median < "ours $work") us," \
            "$percent% of rpcrdma's (rounds: $(paste -d / "ours $work" "stock $work" | xargs))"
    done
}

guest() {
    require "knfsd is set up" set_up_side
    check "both modules read and write" race
}

peer() {
    require "knfsd is set up" set_up_side
    take_orders
}

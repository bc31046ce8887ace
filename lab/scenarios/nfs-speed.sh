# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: NFS reads and writes on rdmaport_nfs.ko beside rpcrdma; reports times, and never fails on them
# lab-runs: 6.12/rxe 6.12/siw
# lab-packages: nfs-kernel-server fio
# lab-timeout: 900
source "$LAB_HERE/nfs-pair.bash"

ROUNDS=5
WORKS=(4k-write 4k-read 1M-write 1M-read)
declare -A SIZES=([4k]=1200k [1M]=11M)

prepare() { build_modules nfs; }

# NFSv3 needs no record of clients, and the program that keeps one takes seconds at each start.
set_up() {
    set_up_side
    echo /bin/true > /sys/module/nfsd/parameters/cltrack_prog
}

# time_calls NAME: adds each work's median microseconds to its file. O_DIRECT makes each block one call.
time_calls() {
    local work jobs=()
    for work in "${WORKS[@]}"; do
        jobs+=(--name="$work" --bs="${work%-*}" --size="${SIZES[${work%-*}]}" --rw="${work#*-}" --stonewall)
    done
    within 120 fio --filename="$MOUNT/file" --direct=1 --thread --clocksource=clock_gettime --percentile_list=50 \
        --minimal "${jobs[@]}" |
        awk -F ';' -v name="$1" '{
            match($0, /50\.0*%=[1-9][0-9]*/)
            split(substr($0, RSTART, RLENGTH), median, "=")
            print median[2] >> (name " " $3)
        }'
}

# measure ours|stock, at both ends
measure() {
    start switch switch_to "$1"
    on_peer switch_to "$1"
    finish switch
    mount_peer 3
    dd if="$MOUNT/file" of=/dev/null bs=4k count=50 iflag=direct status=none
    time_calls "$1"
    unmount
}

median() { sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }

# The order alternates, and a ratio is taken within each round.
race() {
    local round work names=(ours stock) ratio
    on_peer dd if=/dev/zero of="$EXPORT/file" bs="${SIZES[1M]}" count=1
    for ((round = 0; round < ROUNDS; ++round)); do
        measure "${names[round % 2]}"
        measure "${names[1 - round % 2]}"
    done
    for work in "${WORKS[@]}"; do
        ratio=$(paste "ours $work" "stock $work" | awk '{ printf "%.2f\n", $1 / $2 }' | median)
        note "$work, emulated: rpcrdma $(median < "stock $work") us, ours $(median < "ours $work") us," \
            "$ratio of rpcrdma's (rounds: $(paste -d / "ours $work" "stock $work" | xargs))"
    done
}

guest() {
    require "knfsd is set up" set_up
    check "both modules read and write" race
}

peer() {
    require "knfsd is set up" set_up
    take_orders
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: round trips of our module beside Linux's rpcrdma and rds_rdma; reports times, and never fails on them
# lab-runs: 6.12/rxe
# lab-packages: nfs-kernel-server
source "$LAB_HERE/../kernel.bash"
source "$LAB_HERE/../nfs.bash"

ROUNDS=9
MEASURE=/sys/module/round_trips/parameters/measure

prepare() { build_modules external EXT="$LAB_HERE"; }

load() {
    modprobe -a rpcrdma rds_rdma
    insmod "$KERNEL_BUILD/rdmaport.ko"
    insmod "$KERNEL_BUILD/speed/round_trips.ko" local="$LAB_ADDR" peer="$LAB_PEER_ADDR"
}

serve() {
    start_knfsd --host "$LAB_ADDR"
    echo 'rdma 20049' > /proc/fs/nfsd/portlist
}

median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }

switches() { awk '$1 == "ctxt" { print $2 }' /proc/stat; }

# race PROTOCOL. Round 0 connects and warms up. The order rotates, and a ratio is taken within each round.
race() {
    local names=(linux ours loop) round place name percent before
    local -A latest switched times percents counts
    for ((round = 0; round <= ROUNDS; ++round)); do
        for place in 0 1 2; do
            name=${names[(round + place) % 3]}
            before=$(switches)
            echo "$1-$name" > $MEASURE
            switched[$name]=$(($(switches) - before))
            read -r "latest[$name]" < $MEASURE
        done
        ((round > 0)) || continue
        for name in "${names[@]}"; do
            times[$name]+=" $((latest[$name] / 1000))"
            counts[$name]+=" ${switched[$name]}"
            percents[$name]+=" $((100 * latest[$name] / latest[linux]))"
        done
    done
    local -A labels=([linux]="Linux" [ours]="ours, caller sleeps" [loop]="ours, from callbacks")
    for name in "${names[@]}"; do
        # shellcheck disable=SC2086 # Lists of numbers.
        percent=$(median ${percents[$name]})
        # shellcheck disable=SC2086
        note "$1, emulated: ${labels[$name]}: $(median ${times[$name]}) us, $percent% of Linux's (rounds:${times[$name]})"
        # Unlike the times, this does not depend on the host's load.
        # shellcheck disable=SC2086
        note "$1: ${labels[$name]}: $(median ${counts[$name]}) context switches in a round"
    done
}

guest() {
    require "the modules load" load
    require "the servers listen" await serving
    check "NULL calls are answered, by knfsd and by our server" race rpc
    check "datagrams come back, over rds_rdma and over our node" race rds
    note "our loop: $(grep -h '^loop_' /sys/kernel/debug/rdmaport/loops/* | xargs)"
    signal measured
    check "our modules unload" rmmod round_trips rdmaport
}

peer() {
    require "knfsd serves RDMA" serve
    require "the modules load" load
    signal serving
    await measured
    check "our modules unload" rmmod round_trips rdmaport
}

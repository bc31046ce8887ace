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

# race PROTOCOL. Round 0 connects and warms up. The order rotates, and a ratio is taken within each round.
race() {
    local names=(linux ours loop) round place name percent
    local -A latest times percents
    for ((round = 0; round <= ROUNDS; ++round)); do
        for place in 0 1 2; do
            name=${names[(round + place) % 3]}
            echo "$1-$name" > $MEASURE
            read -r "latest[$name]" < $MEASURE
        done
        ((round > 0)) || continue
        for name in "${names[@]}"; do
            times[$name]+=" $((latest[$name] / 1000))"
            percents[$name]+=" $((100 * latest[$name] / latest[linux]))"
        done
    done
    local -A labels=([linux]="Linux" [ours]="ours, caller sleeps" [loop]="ours, from callbacks")
    for name in "${names[@]}"; do
        # shellcheck disable=SC2086 # Lists of numbers.
        percent=$(median ${percents[$name]})
        # shellcheck disable=SC2086
        note "$1, emulated: ${labels[$name]}: $(median ${times[$name]}) us, $percent% of Linux's (rounds:${times[$name]})"
    done
}

guest() {
    require "the modules load" load
    require "the servers listen" await serving
    check "NULL calls are answered, by knfsd and by our server" race rpc
    check "datagrams come back, over rds_rdma and over our node" race rds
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

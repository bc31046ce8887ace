# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: qperf on rdmaport_rds.ko beside Linux's rds_rdma; reports figures, and never fails on them
# lab-runs: 6.12/rxe
# lab-packages: qperf
source "$LAB_HERE/kernel.bash"
source "$LAB_HERE/afrds.bash"

ROUNDS=7
# qperf's test, the size of a datagram, and the figure.
RACES=("rds_lat 64 latency" "rds_lat 8192 latency" "rds_bw 64 msg_rate" "rds_bw 8192 bw" "rds_bw 65536 bw")

prepare() { build_modules rds; }

# Only one of them can have AF_RDS, so both guests change modules for each turn. The order alternates.
turns() {
    local round
    for ((round = 1; round <= ROUNDS; ++round)); do
        if ((round % 2)); then echo "stock-$round ours-$round"; else echo "ours-$round stock-$round"; fi
    done
}

load_for() { if [[ $1 == ours-* ]]; then load_rds; else modprobe rds_rdma; fi; }
unload_for() { if [[ $1 == ours-* ]]; then rmmod rdmaport_rds; else rmmod rds_rdma rds; fi; }

# measure TEST BYTES FIGURE: for a second. In nanoseconds, or for each second.
measure() {
    run_qperf -t 1 -m "$2" -uu -vs "$1" | awk -v name="$3" '$1 == name { print int($3) }' | grep .
}

run_turn() {
    local race
    load_for "$1"
    await "$1"
    measure rds_lat 64 latency > /dev/null # connects, and warms up
    for race in "${RACES[@]}"; do
        # shellcheck disable=SC2086 # Three words.
        measure $race >> "$LAB_TMP/${1%-*} $race"
    done
    signal "$1-over"
    eventually unload_for "$1"
}

median() { sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }

report() {
    local race ratio
    for race in "${RACES[@]}"; do
        ratio=$(paste "$LAB_TMP/ours $race" "$LAB_TMP/stock $race" | awk '{ printf "%.2f\n", $1 / ($2 ? $2 : 1) }' | median)
        note "$race, emulated: ours is $ratio of stock's" \
            "(ours: $(xargs < "$LAB_TMP/ours $race"); stock: $(xargs < "$LAB_TMP/stock $race"))"
    done
}

serve_turn() {
    load_for "$1"
    signal "$1"
    await "$1-over"
    eventually unload_for "$1"
}

guest() {
    local turn
    require "the library loads" load_rdmaport
    for turn in $(turns); do require "$turn is measured" run_turn "$turn"; done
    report
}

peer() {
    local turn
    require "the library loads" load_rdmaport
    start qperf qperf
    for turn in $(turns); do require "$turn is served" serve_turn "$turn"; done
}

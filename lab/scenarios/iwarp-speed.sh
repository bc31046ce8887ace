# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: kernel to kernel, our software iWARP beside the same code over siw; reports times, and never fails on them
# lab-runs: 6.12/siw
# lab-timeout: 1200
source "$LAB_HERE/kernel.bash"

ROUNDS=7
# PROVIDER-CRC. Two siw peers agree on no CRC; ours asks for one by default.
WAYS=(ib_core-auto iwarp-auto iwarp-off)
declare -A PORTS=([ib_core-auto]=7000 [iwarp-auto]=7001 [iwarp-off]=7002) SESSIONS

prepare() { build_modules tests; }

# A loop keeps the parameters that it was made with.
open_sessions() {
    local way
    for way in "${WAYS[@]}"; do
        echo "${way%-*}" > "$KERNEL_PARAMETERS/provider"
        echo "${way#*-}" > "$KERNEL_PARAMETERS/crc"
        open_session
        SESSIONS[$way]=$SESSION
    done
}

# on WAY COMMAND...
on() { SESSION=${SESSIONS[$1]} tell "${@:2}"; }

median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }

# echoes_us WAY BYTES COUNT
echoes_us() {
    local start=${EPOCHREALTIME/./} output
    output=$(on "$1" ping rpc "$LAB_PEER_ADDR:${PORTS[$1]}" "$2" "$3" 1)
    [[ $output == "$3 echoes"*"via ${1%-*}" ]] || complain "$output" || return
    echo $((${EPOCHREALTIME/./} - start))
}

# race LABEL BYTES COUNT. A run of one echo is subtracted, so that connecting does not count. The order rotates, and
# a ratio is taken within each round.
race() {
    local round place way long short
    local -A latest times percents
    for ((round = 0; round < ROUNDS; ++round)); do
        for place in "${!WAYS[@]}"; do
            way=${WAYS[(round + place) % ${#WAYS[@]}]}
            short=$(echoes_us "$way" "$2" 1)
            long=$(echoes_us "$way" "$2" $(($3 + 1)))
            latest[$way]=$(((long - short) / $3))
        done
        for way in "${WAYS[@]}"; do
            times[$way]+=" ${latest[$way]}"
            percents[$way]+=" $((100 * ${latest[$way]} / ${latest[ib_core-auto]}))"
        done
    done
    local -A labels=([ib_core-auto]="siw" [iwarp-auto]="ours" [iwarp-off]="ours with no CRC")
    for way in "${WAYS[@]}"; do
        # shellcheck disable=SC2086 # Lists of numbers.
        note "$1, emulated: ${labels[$way]}: $(median ${times[$way]}) us," \
            "$(median ${percents[$way]})% of siw's (rounds:${times[$way]})"
    done
}

guest() {
    require "the modules load" load_modules
    open_sessions
    require "the servers listen" await serving
    check "small calls are answered" race "round trip of 64 B" 64 1000
    check "large calls are answered" race "echo of 1 MiB" 1048576 16
}

serve_all() {
    local way
    for way in "${WAYS[@]}"; do on "$way" serve rpc "$LAB_ADDR:${PORTS[$way]}"; done
}

peer() {
    require "the modules load" load_modules
    open_sessions
    require "the servers listen" serve_all
    signal serving
    await guest-done
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# One side of an illumos scenario, on the host: waits for its guest, runs the side, and halts the guest.
# shellcheck source-path=SCRIPTDIR
source "$LAB_ROOT/lab/library.bash"

# answer SIDE: prints that guest's system log up to the end of a step, and keeps a copy. QEMU holds the FIFO open.
answer() {
    local line
    while IFS= read -r line; do
        if [[ $line == "lab: done "* ]]; then return "${line##* }"; fi
        if [[ $line ]]; then
            echo "$line"
            echo "$line" >> "$LAB_OUT/$1.dmesg"
        fi
    done < "$LAB_STEPS/$1.out"
    # The guest has gone. The harness says why, and ends this side.
    sleep infinity
}

# explain ERRNO STEP ARG...: goes straight to the log, where `expect` cannot take it for the step's output.
explain() {
    local name
    name=$(awk -v n="$1" '$1 == "#define" && $3 == n { print $2; exit }' "$LAB_GATE/usr/src/uts/common/sys/errno.h")
    echo "step '${*:2}': errno $1${name:+ ($name)}" >&"$LAB_LOG"
    # Within a check, the library's trap would go on to blame the `return` that passes the errno on.
    if [[ -o errtrace ]]; then
        trap 'LAB_ERROR=$?; [[ $BASH_COMMAND == "return "* ]] || echo "status $LAB_ERROR from: $BASH_COMMAND" >&2' ERR
    fi
}

# ask_side SIDE STEP ARG...: the status is the step's errno.
ask_side() {
    local errno=0
    echo "${*:2}" > "$LAB_STEPS/$1.in"
    answer "$1" || errno=$?
    if ((errno != 0)); then explain "$errno" "${@:2}"; fi
    return "$errno"
}

ask() { ask_side "$LAB_SIDE" "$@"; }
ask_peer() { ask_side peer "$@"; }
load() { ask modload "misc/$1"; }
unload() { ask modunload "$1"; }

# value_of VARIABLE
value_of() { ask get "$1" | sed -n "s/^$1 = //p"; }

# run_suites STEP ARG...: for a step that runs the contract suites. Each case is a result.
run_suites() {
    local line totals=
    record begin "$*"
    while IFS= read -r line; do
        case $line in
        *"contract: PASS "*) record ok "${line#*contract: PASS }" ;;
        *"contract: FAIL "*) record FAILED "${line#*contract: FAIL }" ;;
        *"contract: SKIP "*) record skipped "${line#*contract: SKIP }" ;;
        *"contract: "[1-9]*" passed, 0 failed"*) totals=${line#*contract: } ;;
        "step failed") totals= ;;
        *) echo "$line" ;;
        esac
    done < <(ask "$@" || echo "step failed")
    if [[ $totals ]]; then record ok "$*"; else record FAILED "$*"; fi
}

# Only a Linux peer brings LAB_KERNEL.
set_up_network() {
    ask loopback
    if [[ -v LAB_KERNEL ]]; then ask ethernet vioif0 "$LAB_ADDR" "$LAB_ADDR6"; fi
    if [[ -v LAB_FORWARDED_ADDR ]]; then ask ethernet e1000g0 "$LAB_FORWARDED_ADDR"; fi
}

record begin "the $LAB_SIDE boots"
answer "$LAB_SIDE" > /dev/null || exit
record ok "the $LAB_SIDE boots"
note "$(grep -a -h -e ' Version ' -e '^DEBUG enabled' "$LAB_OUT/$LAB_SIDE.console" | tr -d '\r')"
if [[ -v LAB_KERNEL ]]; then
    export LAB_ADDR=10.0.0.1 LAB_ADDR6=fd00::1 LAB_PEER_ADDR=10.0.0.2 LAB_PEER_ADDR6=fd00::2
fi
if [[ $LAB_SIDE == guest && (-v LAB_KERNEL || -v LAB_FORWARDED_ADDR) ]]; then
    require "its network comes up" set_up_network
fi
run_side
echo halt > "$LAB_STEPS/$LAB_SIDE.in"

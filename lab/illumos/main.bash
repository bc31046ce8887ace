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
    return 1
}

# ask_side SIDE STEP ARG...: the status is the step's errno.
ask_side() {
    echo "${*:2}" > "$LAB_STEPS/$1.in"
    answer "$1"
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

record begin "the $LAB_SIDE boots"
answer "$LAB_SIDE" || exit
record ok "the $LAB_SIDE boots"
note "$(grep -a -h -e ' Version ' -e '^DEBUG enabled' "$LAB_OUT/$LAB_SIDE.console" | tr -d '\r')"
run_side
echo halt > "$LAB_STEPS/$LAB_SIDE.in"

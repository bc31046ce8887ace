# SPDX-License-Identifier: MIT OR GPL-2.0-only
# What a scenario may call, in a guest and on the host alike. docs/using/lab.md describes each function.
# A side's output goes to its log; the harness reads the lines that `record` puts there.
# Forking is slow under emulation, so waiting uses builtins.

exec {LAB_LOG}>&1 {LAB_SILENCE}<> <(:)

record() { printf '\n=== %s %s\n' "$1" "${2//$'\n'/ }" >&"$LAB_LOG"; }
note() { record note "$*"; }
skip() { record skipped "$1: $2"; }
nap() { read -r -t "$1" -u "$LAB_SILENCE" || true; }

# Never call this in a condition or before || or &&: bash would then ignore the set -e within.
check() {
    record begin "$1"
    (
        set -eE -o pipefail
        trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR
        "${@:2}"
    )
    LAB_STATUS=$?
    if ((LAB_STATUS == 0)); then record ok "$1"; else record FAILED "$1"; fi
}

require() {
    check "$@"
    ((LAB_STATUS == 0)) || exit 0
}

complain() {
    echo "$*" >&2
    return 1
}

within() { timeout --foreground --verbose -k 10 $(($1 * LAB_PATIENCE)) "${@:2}"; }

equal() { [[ $1 == "$2" ]] || complain "expected '$1', got '$2'"; }

# expect STATUS REGEX COMMAND...
expect() {
    local output status=0
    output=$("${@:3}" 2>&1) || status=$?
    echo "$output"
    ((status == $1)) || complain "expected exit status $1, got $status" || return
    [[ $output =~ $2 ]] || complain "the output does not match: $2"
}

eventually() {
    local deadline=$((SECONDS + 120 * LAB_PATIENCE))
    until "$@"; do
        ((SECONDS < deadline)) || complain "never came true: $*" || return
        nap 0.2
    done
}

# The state is kept in files, so that what one check starts another can stop.
start() {
    rm -f "$LAB_TMP/$1".{pid,status}
    : > "$LAB_OUT/$LAB_SIDE.$1.log"
    (
        set +e
        trap - ERR
        "${@:2}" &
        echo $! > "$LAB_TMP/$1.pid"
        wait $!
        echo $? > "$LAB_TMP/$1.status"
    ) >> "$LAB_OUT/$LAB_SIDE.$1.log" 2>&1 &
    until [[ -s $LAB_TMP/$1.pid ]]; do nap 0.02; done
}

pid_of() { echo "$(< "$LAB_TMP/$1.pid")"; }
output_of() { echo "$(< "$LAB_OUT/$LAB_SIDE.$1.log")"; }
has_ended() { [[ -s $LAB_TMP/$1.status ]]; }
has_printed() { [[ $(< "$LAB_OUT/$LAB_SIDE.$1.log") =~ $2 ]]; }
has_printed_or_ended() { has_printed "$@" || has_ended "$1"; }

await_output() {
    eventually has_printed_or_ended "$@" && has_printed "$@" && return
    output_of "$1"
    complain "$1 never printed: $2"
}

finish() {
    local status=1
    if eventually has_ended "$1"; then status=$(< "$LAB_TMP/$1.status"); fi
    output_of "$1"
    return "$status"
}

stop() {
    has_ended "$1" || kill -"${2:-TERM}" "$(< "$LAB_TMP/$1.pid")" || true
    finish "$1"
}

signal() { : > "$LAB_OUT/signal.$1"; }

other_side_is_done() {
    local side
    for side in $LAB_SIDES; do
        [[ $side == "$LAB_SIDE" || -e $LAB_OUT/signal.$side-done ]] || return 1
    done
}

# Only the scenario's timeout bounds this, since the other side may have long work to do first.
await() {
    until [[ -e $LAB_OUT/signal.$1 ]] || other_side_is_done; do nap 0.2; done
    [[ -e $LAB_OUT/signal.$1 ]] || complain "the other side ended without signalling $1"
}

# A misspelt command between checks must not pass unseen.
command_not_found_handle() {
    record FAILED "command not found: $1"
    return 127
}

# A side's servers stay up until the other side is done too.
run_side() {
    (
        set -u
        cd "$LAB_TMP" || exit
        # shellcheck source=/dev/null
        source "$LAB_SCENARIO" || exit
        "$LAB_SIDE"
        exit 0
    )
    local status=$?
    ((status == 0)) || record FAILED "$LAB_SIDE() broke off with status $status"
    # Lockdep gives up after its first report, when its tables fill, and on some taints.
    if [[ $LAB_SIDE != host && ${LAB_KERNEL-} == debug ]]; then
        check "lockdep was on to the end" grep -E 'debug_locks: +1' /proc/lockdep_stats
    fi
    signal "$LAB_SIDE-done"
    until other_side_is_done; do nap 0.2; done
    record end "$LAB_SIDE"
}

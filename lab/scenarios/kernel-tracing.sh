# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: the tracepoints of rdmaport.ko, read during traffic
# lab-runs: 6.1/rxe 6.12/siw newest/rxe
source "$LAB_HERE/kernel.bash"

readonly TRACING=/sys/kernel/tracing ECHO_BYTES=20000

prepare() { build_modules tests; }

# traffic PORT
traffic() (
    local protocol port=$1
    open_session
    for protocol in rpc rds; do
        tell serve "$protocol" "$LAB_ADDR:$port"
        tell ping "$protocol" "$LAB_ADDR:$((port++))" $ECHO_BYTES 3 2
    done
)

# trace_traffic PORT: leaves the trace in the file `trace`.
trace_traffic() {
    : > $TRACING/trace
    traffic "$1"
    cat $TRACING/trace > "$LAB_OUT/trace"
}

fired() { grep -o ' rdmaport_[a-z]*:' "$LAB_OUT/trace" | sort -u | tr -d ' \n'; }

nothing_fires() {
    trace_traffic "$1"
    equal "" "$(fired)"
}

all_fire() {
    echo 1 > $TRACING/events/rdmaport/enable
    trace_traffic 7010
    echo 0 > $TRACING/events/rdmaport/enable
    python3 -B "$LAB_ROOT/tests/probes/firings.py" "$LAB_OUT/trace" $ECHO_BYTES "$LAB_DEVICE"
}

# As in docs/using/tracing.md.
one_fires() {
    echo 'to == "closing"' > $TRACING/events/rdmaport/rdmaport_state/filter
    echo 1 > $TRACING/events/rdmaport/rdmaport_state/enable
    trace_traffic 7030
    equal rdmaport_state: "$(fired)"
    equal to=closing "$(grep -o 'to=[a-z_]*' "$LAB_OUT/trace" | sort -u)"
}

guest() {
    require "tracefs mounts" mount -t tracefs tracefs $TRACING
    require "the modules load" load_modules
    check "nothing fires at first" nothing_fires 7000
    check "each tracepoint fires, with the right fields" all_fire
    check "nothing fires once they are off" nothing_fires 7020
    check "one fires alone, and its fields can be filtered" one_fires
    check "the modules unload with a tracepoint on" unload_modules
    check "the tracepoints go with them" test ! -e $TRACING/events/rdmaport/rdmaport_state
}

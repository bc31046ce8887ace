# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For scenarios that load rdmaport.ko. The self-test's commands are listed in linux/kernel/selftest/control.c.

KERNEL_BUILD=$LAB_WORK/kernel
KERNEL_PARAMETERS=/sys/module/rdmaport/parameters
# shellcheck disable=SC2034 # The scenarios use it.
KERNEL_PROTOCOLS=(cm rpc rds)
# What serves the run's device, in the kernel and in a process.
KERNEL_PROVIDER=ib_core PROCESS_PROVIDER=verbs
# shellcheck disable=SC2034
if [[ ${LAB_DEVICE-} == iwarp ]]; then KERNEL_PROVIDER=iwarp PROCESS_PROVIDER=iwarp; fi

# In prepare(). build_modules MAKE_ARGUMENTS...: a warning is a failure, and stays one.
build_modules() {
    local launcher
    launcher=$(command -v ccache || true)
    make -C "$LAB_ROOT/linux/kernel" -j"$(nproc)" KDIR="$LAB_KDIR" O="$KERNEL_BUILD" CXX_LAUNCHER="$launcher" "$@" \
        2>&1 | tee "$KERNEL_BUILD.log"
    if grep -i warning "$KERNEL_BUILD.log"; then
        find "$KERNEL_BUILD" \( -name .built -o -name '*.o' \) -delete
        return 1
    fi
}

# load_rdmaport [ledger [PARAMETER...]]: rdmaport.ko alone, on the run's device.
load_rdmaport() {
    [[ -d /sys/module/rdma_cm ]] || modprobe rdma_cm
    insmod "$KERNEL_BUILD/${1:-.}/rdmaport.ko" provider="$KERNEL_PROVIDER" "${@:2}"
}

# The same, and the self-test.
load_modules() {
    load_rdmaport "$@"
    insmod "$KERNEL_BUILD/selftest/rdmaport_selftest.ko" patience=$((60 * LAB_PATIENCE))
}

# With the ledger, this fails unless the books balance.
unload_modules() {
    if [[ -e $KERNEL_PARAMETERS/ledger ]]; then echo "$(< $KERNEL_PARAMETERS/ledger)"; fi
    rmmod rdmaport_selftest rdmaport
}

# A session is one loop in the kernel. Its servers last until it is closed.
open_session() { exec {SESSION}<> /sys/kernel/debug/rdmaport_selftest; }
close_session() { exec {SESSION}>&-; }

tell() {
    local status=0 line
    echo "$*" >&"$SESSION" || status=1
    while read -r -u "$SESSION" line; do echo "$line"; done
    return "$status"
}

# One command in a session of its own.
selftest() (
    open_session
    tell "$@"
)

value_in() {
    local name value
    while read -r name value; do
        if [[ $name == "$2" ]]; then echo "$value" && return; fi
    done < "$1"
    complain "$1 has no $2"
}

counter() { value_in /sys/kernel/debug/rdmaport/counters "$1"; }
ledger() { value_in $KERNEL_PARAMETERS/ledger "$1"; }
counter_exceeds() { (($(counter "$1") > $2)); }

# A message that fits inline, one that does not, and the largest. rping's own limit is 64 KiB.
sizes_for() { if [[ $1 == cm ]]; then echo 40 5001 65535; else echo 40 5001 1048576; fi; }

# kernel_pings PROTOCOL ADDR[:PORT], in the open session
kernel_pings() {
    local bytes
    for bytes in $(sizes_for "$1"); do
        expect 0 "^3 echoes, $((3 * bytes)) bytes verified via $KERNEL_PROVIDER" tell ping "$1" "$2" "$bytes" 3 2
    done
}

# suite NAME: one of the portable suites.
suite() {
    local line status=0
    selftest contract "$1/" "$LAB_ADDR" "${LAB_SECOND_ADDR-}" > "$1.out" || status=$?
    while read -r line; do
        echo "$line"
        case $line in
        "contract: SKIP "*) skip "${line#contract: SKIP }" "$LAB_DEVICE_NAME" ;;
        "contract: "[0-9]*) note "$1: ${line#contract: }" ;;
        esac
    done < "$1.out"
    return "$status"
}

kernel_to_process() {
    start server rdmaport serve "$1" "$LAB_ADDR:0" --provider "$PROCESS_PROVIDER"
    await_output server "listening on ([^ ]*) via $PROCESS_PROVIDER"
    local address=${BASH_REMATCH[1]}
    open_session
    kernel_pings "$1" "$address"
    close_session
    stop server
}

process_to_kernel() {
    local bytes listening
    open_session
    listening=$(tell serve "$1" "$LAB_ADDR:0")
    [[ $listening =~ on\ ([^ ]*) ]]
    for bytes in $(sizes_for "$1"); do
        within 60 rdmaport ping "$1" "${BASH_REMATCH[1]}" -c 3 -s "$bytes" --provider "$PROCESS_PROVIDER" --timeout 60
    done
}

# The IPv6 wildcard holds the port for IPv4 too.
both_families() {
    open_session
    tell serve cm "[::]:7004"
    tell ping cm "$1:7004" 40 1 1
    tell ping cm "[$2]:7004" 40 1 1
    expect 1 "error address_in_use" tell serve cm 0.0.0.0:7004
    expect 1 "error address_in_use" tell serve cm "$1:7004"
}

# call_and_linger ADDR PORT: four callers of an iWARP listener, which stay for as long as this shell does. One is silent,
# one is within its request, one is established, and one has been told to go.
call_and_linger() {
    local sent caller callers=() request='MPA ID Req Frame\x00\x01\x00\x00'
    for sent in "" "MPA ID" "$request" "$request\x00\x00\x00\x00\x00\x00\x00\x00"; do
        exec {caller}<> "/dev/tcp/$1/$2"
        printf %b "$sent" >&"$caller"
        callers+=("$caller")
    done
    for caller in "${callers[@]:2}"; do equal "MPA ID Rep Frame" "$(within 60 head -c 16 <&"$caller")" || return; done
}

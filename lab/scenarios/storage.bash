# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For scenarios in which the guest does I/O on what the peer serves, over a link that can be cut.

# shellcheck source=lab/scenarios/kernel.bash
source "$LAB_HERE/kernel.bash"

# set_loss add|change PERCENT. Add it before any traffic: rds.bash says why.
set_loss() { tc qdisc "$1" dev "$LAB_NETDEV" root netem limit 100000 loss "$2%"; }

replace_device() {
    within 120 rdma link delete "$LAB_DEVICE_NAME"
    add_device "$LAB_DEVICE" "$LAB_NETDEV"
}

# verified_io FIO_OPTION...: writes at random, reads it all back, and fails on any error or wrong byte.
verified_io() {
    within 300 fio --name=job --rw=randwrite --verify=crc32c --verify_fatal=1 --verify_state_save=0 --thread \
        --group_reporting --eta=never "$@" > "$LAB_TMP/fio.$BASHPID" || { cat "$LAB_TMP/fio.$BASHPID" && false; }
    grep -E 'err= 0|READ:|WRITE:' "$LAB_TMP/fio.$BASHPID"
    grep -q 'READ:' "$LAB_TMP/fio.$BASHPID"
}

# Runs verified_io with ever new data, until end_load.
start_load() {
    local sends
    sends=$(counter wr_sends)
    rm -f "$LAB_TMP/enough"
    start load repeat_io "$@"
    eventually counter_exceeds wr_sends $((sends + 40))
}

repeat_io() {
    until [[ -e $LAB_TMP/enough ]]; do verified_io --randseed=$RANDOM "$@" || return; done
}

end_load() {
    : > "$LAB_TMP/enough"
    finish load
}

# The adapters' scenarios take minutes, so other kernels run only the part in which kernels differ.
runs_whole() { [[ $LAB_KERNEL == 6.12 ]]; }

has_logged() { [[ $(dmesg) == *"$1"* ]]; }

# on_peer COMMAND...: in the guest, which gets its output and status. The peer runs it in take_orders.
on_peer() {
    local number=1
    if [[ -e $LAB_TMP/orders ]]; then number=$(($(< "$LAB_TMP/orders") + 1)); fi
    echo $number > "$LAB_TMP/orders"
    printf '%q ' "$@" > "$LAB_OUT/order.$number"
    signal "order-$number"
    await "done-$number" || return
    echo "$(< "$LAB_OUT/order.$number.output")"
    return "$(< "$LAB_OUT/order.$number.status")"
}

take_orders() {
    local number order status
    for ((number = 1; ; ++number)); do
        await "order-$number" 2> /dev/null || return 0
        order=$(< "$LAB_OUT/order.$number")
        echo "order $number: $order"
        (
            set -eE -o pipefail
            trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR
            eval "$order"
        ) > "$LAB_OUT/order.$number.output"
        status=$?
        ((status == 0)) || record FAILED "$order"
        echo $status > "$LAB_OUT/order.$number.status"
        signal "done-$number"
    done
}

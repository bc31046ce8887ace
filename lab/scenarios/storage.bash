# SPDX-License-Identifier: MIT OR GPL-2.0-only
# For scenarios in which the guest does I/O on what the peer serves, over a link that can be cut.

# shellcheck source=lab/scenarios/kernel.bash
source "$LAB_HERE/kernel.bash"

# set_loss add|change PERCENT. Add it before any traffic: rds.bash says why.
set_loss() { tc qdisc "$1" dev "$LAB_NETDEV" root netem limit 100000 loss "$2%"; }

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

has_logged() { [[ $(dmesg) == *"$1"* ]]; }

# on_peer COMMAND...: in the guest. The peer runs it in take_orders.
on_peer() {
    local number
    number=$(($(cat "$LAB_TMP/orders" 2> /dev/null || echo 0) + 1))
    echo $number > "$LAB_TMP/orders"
    echo "$*" > "$LAB_OUT/order.$number"
    signal "order-$number"
    await "done-$number"
    equal 0 "$(< "$LAB_OUT/order.$number.status")"
}

take_orders() {
    local number order
    for ((number = 1; ; ++number)); do
        await "order-$number" 2> /dev/null || return 0
        read -r -a order < "$LAB_OUT/order.$number"
        check "${order[*]}" "${order[@]}"
        echo "$LAB_STATUS" > "$LAB_OUT/order.$number.status"
        signal "done-$number"
    done
}

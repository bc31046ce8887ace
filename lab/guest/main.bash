# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Process 1 of a guest, once the host's files are mounted: sets up the network and devices, runs one side, powers off.
# shellcheck source-path=SCRIPTDIR
export PATH=$LAB_BUILD:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root
export LAB_OUT=/run/lab LAB_TMP=/run/scratch LAB_NETDEV=d0 LAB_ADDR=10.0.0.1 LAB_ADDR6=fd00::1
export LAB_DEVICE_NAME=${LAB_DEVICE%+*}0
exec < /dev/null >> "$LAB_OUT/$LAB_SIDE.log" 2>&1
source "$LAB_ROOT/lab/library.bash"

# add_device rxe|siw NETDEV: makes rxe0 or siw0.
add_device() {
    # Older drivers ask the crypto API for their checksum, and do not name its module.
    case $1 in
    rxe) modprobe -qa crc32_generic rdma_rxe || modprobe rdma_rxe ;;
    siw) modprobe -qa crc32c_generic siw || modprobe siw ;;
    esac
    rdma link add "${1}0" type "$1" netdev "$2"
}

configure_link() {
    ip -batch - <<END
link set $1 mtu $2 up
address add $3/24 dev $1
address add $4/64 dev $1 nodad
END
}

add_dummy() {
    modprobe dummy numdummies=0
    ip link add "$1" type dummy
    configure_link "$1" 9000 "$2" "$3"
}

choose_addresses() {
    case "$LAB_SIDE in $LAB_SIDES" in
    "guest in guest peer") export LAB_NETDEV=eth0 LAB_PEER_ADDR=10.0.0.2 LAB_PEER_ADDR6=fd00::2 ;;
    "peer in guest peer")
        export LAB_NETDEV=eth0 LAB_ADDR=10.0.0.2 LAB_ADDR6=fd00::2 LAB_PEER_ADDR=10.0.0.1 LAB_PEER_ADDR6=fd00::1
        ;;
    "guest in guest host") export LAB_NETDEV=eth0 LAB_ADDR=10.0.2.15 ;;
    esac
    if [[ $LAB_DEVICE == *+* ]]; then export LAB_SECOND_ADDR=10.0.1.1; fi
}

set_up_network() {
    ip link set lo up
    if [[ $LAB_NETDEV == d0 ]]; then
        add_dummy d0 "$LAB_ADDR" "$LAB_ADDR6"
    else
        modprobe virtio_net
        local mtu=9000
        if [[ $LAB_SIDES == *host ]]; then mtu=1500; fi
        configure_link eth0 "$mtu" "$LAB_ADDR" "$LAB_ADDR6"
    fi
    if [[ $LAB_DEVICE == none || $LAB_DEVICE == iwarp ]]; then return; fi
    modprobe rdma_ucm
    add_device "${LAB_DEVICE%+*}" "$LAB_NETDEV"
    if [[ $LAB_DEVICE == *+* ]]; then
        add_dummy d1 "$LAB_SECOND_ADDR" fd00:1::1
        add_device "${LAB_DEVICE#*+}" d1
    fi
}

# QEMU records a guest's link. Without one, siw's traffic can be seen on lo; rxe's never reaches an interface.
capture_loopback() {
    if [[ $LAB_NETDEV != d0 || $LAB_DEVICE != *siw* ]]; then return; fi
    start capture tcpdump -i lo -p -n -s 192 -Z root -w "$LAB_OUT/capture.pcap" tcp
}

power_off() {
    if [[ -e $LAB_TMP/capture.pid ]]; then stop capture > /dev/null; fi
    dmesg > "$LAB_OUT/$LAB_SIDE.dmesg"
    echo b > /proc/sysrq-trigger
}

# Shows who is stuck where, which the harness cannot see from outside.
watchdog() {
    nap "$LAB_TIMEOUT"
    local task
    for task in /proc/[0-9]*/task/*; do
        if [[ -e $task/exe ]]; then printf '%s %s\n%s\n\n' "$task" "$(< "$task/comm")" "$(< "$task/stack")"; fi
    done > "$LAB_OUT/$LAB_SIDE.stacks"
    echo w > /proc/sysrq-trigger
    record FAILED "still running after $LAB_TIMEOUT s"
    power_off
}

ulimit -l unlimited -n 16384
echo "$LAB_SIDE" > /proc/sys/kernel/hostname
choose_addresses
watchdog &
(
    set -e
    set_up_network
)
# shellcheck disable=SC2181 # In a condition, the subshell would ignore set -e.
if (($? == 0)); then
    capture_loopback
    run_side
else
    record FAILED "the guest's network and devices come up"
fi
power_off

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: our software iWARP on the host against the guest's siw, both ways, with CRC on and off
# lab-runs: 6.1/siw 6.12/siw
# lab-quick: 6.12/siw
# lab-to-guest: RPING_PORT RPC_PORT
# lab-to-host: CRC_ON_PORT CRC_OFF_PORT
source "$LAB_HERE/echo.bash"

guest() {
    require "rping listens" rping_server "$LAB_ADDR" "$RPING_PORT"
    require "serve rpc listens" serve rpc verbs rpc "$LAB_ADDR:$RPC_PORT"
    signal guest-listens
    require "the host's servers are up" await host-listens
    check "rping -V against serve cm, CRC on" rpings "$LAB_HOST_ADDR" "$CRC_ON_PORT"
    check "rping -V against serve cm, CRC off" rpings "$LAB_HOST_ADDR" "$CRC_OFF_PORT"
    check "1 MiB from ours on siw, CRC on" pings verbs 1048576 cm "$LAB_HOST_ADDR:$CRC_ON_PORT"
}

# mpa_replies PORT CRC_BIT: counts those in the capture, by the "ep F" in their key.
mpa_replies() {
    local payload='((tcp[12] >> 2) & 0x3c)'
    tcpdump -r - --count "src port $1 and tcp[$payload + 8:4] = 0x65702046 and tcp[$payload + 16] & 0x40 = $2" \
        < "$LAB_OUT/capture.pcap"
}

crc_was_as_asked() {
    equal "4 packets" "$(mpa_replies "$CRC_ON_PORT" 0x40)"
    equal "3 packets" "$(mpa_replies "$CRC_OFF_PORT" 0)"
    equal "3 packets" "$(mpa_replies "$RPING_PORT" 0x40)"
    equal "3 packets" "$(mpa_replies "$RPING_PORT" 0)"
}

host() {
    require "serve cm listens, CRC on" serve on iwarp cm "127.0.0.1:$CRC_ON_PORT" --crc on
    require "serve cm listens, CRC off" serve off iwarp cm "127.0.0.1:$CRC_OFF_PORT" --crc off
    signal host-listens
    require "the guest's servers are up" await guest-listens
    local crc
    for crc in on off; do
        check "ping cm against rping -s, CRC $crc" pings iwarp "$RPING_SIZES" cm "127.0.0.1:$RPING_PORT" --crc "$crc"
        check "ping rpc against ours on siw, CRC $crc" pings iwarp "1 1048576" rpc "127.0.0.1:$RPC_PORT" --crc "$crc"
    done
    await guest-done
    check "the wire shows CRC on and off as asked" crc_was_as_asked
    check "serve cm stops cleanly" stop on
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# With two CPUs, siw as responder now and then overlooks a message that arrives right behind its MPA reply.
# lab-about: 200 of 200 connections to siw, whichever end is ours, with no pause before the first message
# lab-runs: 6.1/siw 6.12/siw
# lab-cpus: 2
# lab-to-guest: OUR_PORT RPING_PORT
source "$LAB_HERE/../echo.bash"

all_of_200() {
    local outcome
    outcome=$("${@:2}" 200) || complain "$outcome"
    note "$1: $outcome"
    [[ $outcome == "200 of 200 connections"* ]]
}

guest() {
    require "serve cm listens" serve ours verbs cm "$LAB_ADDR:$OUR_PORT"
    require "rping listens" rping_server "$LAB_ADDR" "$RPING_PORT"
    signal listening
    await host-done
    check "ours on siw to ours on siw" \
        all_of_200 "siw to siw" "$LAB_BUILD/tests/verbs/many_connections" verbs "$LAB_ADDR:$OUR_PORT"
    check "serve cm stops cleanly" stop ours
}

host() {
    require "the guest's servers are up" await listening
    check "our software iWARP to rping on siw" \
        all_of_200 "we initiate" "$LAB_BUILD/tests/verbs/many_connections" iwarp "127.0.0.1:$RPING_PORT"
    check "an initiator that never nudges to ours on siw" \
        all_of_200 "we respond" "$LAB_HERE/initiator.py" "$OUR_PORT"
}

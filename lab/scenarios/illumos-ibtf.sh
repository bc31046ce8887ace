# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: every suite on illumos's ibtl, ibcm and IPoIB, over a software HCA whose packets, ports and cards fail
# lab-runs: illumos illumos/1cpu
# lab-modules: rdmaport rdmaport_adder softhca lab_ibtf
# lab-append: rdmaport_adder:rdmaport_adder_address="192.0.2.1"
# lab-timeout: 1200
# lab-allow: rdmaport: HCA [0-9a-f]+ has failed

readonly PROTOCOLS=(cm rpc rds 9p) FIRST=192.0.2.1 SECOND=192.0.2.2 FIRST6=2001:db8::1 SECOND6=2001:db8::2
# Seconds for an echo: enough on a slow machine, and few where the scenario waits for one to fail.
readonly PATIENT=120 HASTY=8

# bring_up HCA
bring_up() {
    ask attach "/softhca@0,$1"
    ask ipoib "ib$1" "/softhca@0,$1/ibport@1,0,ipib" "192.0.2.$(($1 + 1))" "2001:db8::$(($1 + 1))"
}

# IBTF prints a line whenever it refuses to close an HCA.
remove() {
    local output
    output=$(ask detach "/softhca@0,$1")
    [[ $output != *"IBT CLOSE HCA failed"* ]] || complain "$output"
}

# set_ports HCA up|down
set_ports() {
    ask hca_port "$1" 1 "$2"
    ask hca_port "$1" 2 "$2"
}

# echoes PROTOCOL ADDRESS
echoes() {
    ask traffic_start "$1" "$2" $PATIENT
    expect 0 "ended: canceled" ask traffic_stop
}

close_pairs() {
    ask pairs_disconnect "$1"
    ask pairs_await
    ask pairs_free
}

# between FROM TO
between() {
    ask pairs_open 1 "$1" "$2"
    ask pair_send
    close_pairs active
}

lose_cm_packets() {
    local protocol
    ask set softhca_cm_loss_percent 10
    ask pairs_open 20 $FIRST $SECOND
    ask pair_send
    close_pairs both
    for protocol in "${PROTOCOLS[@]}"; do echoes "$protocol" $FIRST; done
    ask set softhca_cm_loss_percent 0
    (($(value_of softhca_cm_packets_lost) > 0))
}

# The delay holds the thread with the peer's close on its way to the queue pair.
close_at_once() {
    ask set softhca_error_delay_us 20000
    for _ in {1..100}; do
        ask pairs_open 1 $FIRST $SECOND
        close_pairs both
    done
    ask set softhca_error_delay_us 0
}

# The CM admits 12 closes at a time, and each of these takes it 3 s.
close_towards_the_dead() {
    ask pairs_open 48 $FIRST $SECOND
    set_ports 1 down
    ask pairs_disconnect active
    ask pairs_open 1 $FIRST $FIRST
    ask pair_send
    expect 0 "pair 47: not over" ask pairs_show
    close_pairs both
    set_ports 1 up
}

notice_the_dead() {
    ask pairs_open 1 $FIRST $SECOND 2
    set_ports 1 down
    expect 0 "pair 0: (timeout|connection_lost)" ask pairs_await
    ask pairs_free
    set_ports 1 up
}

migrate() {
    local before
    before=$(value_of softhca_migrations)
    ask pairs_open 1 $FIRST $SECOND
    ask hca_port 0 1 down
    ask pair_send
    equal $((before + 2)) "$(value_of softhca_migrations)"
    close_pairs both
    ask hca_port 0 1 up
}

restart_subnet_manager() {
    ask group_join $FIRST 239.1.2.3
    ask hca_port 0 1 reregister
    ask group_await_error
    ask group_leave
    ask group_join $FIRST 239.1.2.3
    ask group_leave
}

# After a port has come back, IPoIB takes a moment to join its groups again.
recovers() { eventually ask traffic_start "$1" "$2" $PATIENT && ask traffic_stop; }

traffic_fails() { expect 0 "ended: (timeout|connection_lost|unreachable|device_removed|no_device|flushed|peer_closed)" ask traffic_await; }

lose_ports() {
    ask traffic_start "$1" $FIRST $HASTY
    set_ports 0 down
    traffic_fails
    set_ports 0 up
    recovers "$1" $FIRST
}

# IPoIB must let go first, which established connections outlive.
detach_under_load() {
    ask traffic_start "$1" $FIRST $HASTY
    ask unplumb ib0
    remove 0
    traffic_fails
    expect 0 "0 devices" ask devices
    bring_up 0
    echoes "$1" $FIRST
}

fail_under_load() {
    ask traffic_start "$1" $FIRST $HASTY
    ask hca_fail 0
    traffic_fails
    expect 0 "0 devices" ask devices
    ask unplumb ib0
    remove 0
    bring_up 0
    echoes "$1" $FIRST
}

take_down() {
    ask unplumb "ib$1"
    remove "$1"
}

guest() {
    local protocol
    require "the first HCA attaches, and IPoIB comes up" bring_up 0
    require "the modules load" load lab_ibtf
    require "a second HCA arrives later" bring_up 1
    run_suites suites os/ $FIRST
    run_suites suites provider/ $FIRST $SECOND
    run_suites suites threads/ $FIRST
    run_suites suites traffic/ $FIRST $SECOND
    check "the example runs" load rdmaport_adder
    check "it unloads" unload rdmaport_adder

    require "two loops start" ask loops_create
    require "a connection between the HCAs" between $FIRST $SECOND
    require "the same over IPv6" between $SECOND6 $FIRST6
    for protocol in "${PROTOCOLS[@]}"; do
        require "$protocol over IPv6" echoes "$protocol" $FIRST6
    done
    require "a tenth of the CM's packets are lost" lose_cm_packets
    require "both ends close at once, 100 times" close_at_once
    require "a new subnet manager's forgetting a membership is reported" restart_subnet_manager
    require "closes towards 48 dead peers stall nothing else" close_towards_the_dead
    require "the peers come back" recovers cm $SECOND
    require "an idle connection notices a dead peer" notice_the_dead
    require "the peer comes back" recovers cm $SECOND
    require "a connection migrates to its alternate path" migrate
    require "the listener ends" ask pairs_unlisten

    require "the second HCA detaches" take_down 1
    require "the first works alone" recovers cm $FIRST
    for protocol in "${PROTOCOLS[@]}"; do
        require "$protocol: the ports go down under load, and come back" lose_ports "$protocol"
        require "$protocol: the HCA detaches under load, and comes back" detach_under_load "$protocol"
        require "$protocol: the HCA fails under load, and is replaced" fail_under_load "$protocol"
    done

    require "the loops end" ask loops_destroy
    require "the steps unload, and leave no buffer" unload lab_ibtf
    require "the module unloads, and leaves no buffer" unload rdmaport
    require "the HCA detaches, with nothing left on it" take_down 0
}

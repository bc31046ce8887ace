# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# lab-about: every suite on illumos's ibtl, ibcm and IPoIB, over a software HCA whose packets, ports and cards fail
# lab-runs: illumos illumos/1cpu
# lab-modules: rdmaport rdmaport_adder rdmaport_block softhca lab_ibtf lab_block
# lab-append: rdmaport_adder:rdmaport_adder_address="192.0.2.1"
# lab-timeout: 1200
# lab-allow: rdmaport: HCA [0-9a-f]+ has failed|9p: a closed connection.s last messages may not have arrived|before its peer had taken every reply|block: no connection

readonly PROTOCOLS=(cm rpc rds 9p) FIRST=192.0.2.1 SECOND=192.0.2.2 FIRST6=2001:db8::1 SECOND6=2001:db8::2
# Seconds for an echo: enough on a slow machine, and few where the scenario waits for one to fail.
readonly PATIENT=120 HASTY=10
readonly EIO=5 EILSEQ=88

# bring_up HCA
bring_up() {
    ask attach "/softhca@0,$1"
    ask ipoib "ib$1" "/softhca@0,$1/ibport@1,0,ipib" "192.0.2.$(($1 + 1))" "2001:db8::$(($1 + 1))"
}

# take_down HCA
take_down() {
    ask unplumb "ib$1"
    remove "$1"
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

# recovers PROTOCOL ADDRESS. After a port has come back, IPoIB takes a moment to join its groups again.
recovers() {
    eventually ask traffic_start "$1" "$2" $PATIENT
    expect 0 "ended: canceled" ask traffic_stop
}

# all_end_with REGEX: for the active end's final status, a space, and the passive end's.
all_end_with() {
    local pairs
    pairs=$(ask pairs_await | grep '^pair ')
    ask pairs_free
    ! grep -v -E ": ($1)$" <<< "$pairs" || complain "each should have ended with: $1"
}

close_both_ends() {
    ask pairs_disconnect both
    all_end_with "ok ok|ok peer_closed"
}

# between FROM TO
between() {
    ask pairs_open 1 "$1" "$2"
    ask pair_send
    ask pairs_disconnect active
    all_end_with "ok peer_closed"
}

# rds_rdma OWNER USER
rds_rdma() {
    local bytes
    for bytes in 1 100003 1048576; do ask rds_rdma "$1" "$2" $bytes; done
}

kernel_addresses_are_hidden() {
    (($(value_of softhca_rdma_requests) > 0))
    equal 0 "$(value_of softhca_kernel_addresses)"
}

block_on_bufs() {
    load lab_block
    ask block_serve ibtf $SECOND 2
    ask block_attach ibtf $SECOND
    ask block_write 1
    ask block_verify 1
    expect $EILSEQ "at block" ask block_verify 2
}

# The writes are posted to a connection whose peer is out of reach, and that then ends.
block_reconnects() {
    set_ports 1 down
    ask block_write 500000 later
    take_down 1
    bring_up 1
    ask block_await
    ask block_verify 500000
    ask block_detach
    ask block_unserve
    unload lab_block
    unload rdmaport_block
}

lose_some_cm_packets() {
    local protocol
    ask set softhca_cm_loss_percent 10
    ask pairs_open 10 $FIRST $SECOND
    ask pair_send
    close_both_ends
    for protocol in "${PROTOCOLS[@]}"; do echoes "$protocol" $FIRST; done
    ask set softhca_cm_loss_percent 0
    (($(value_of softhca_cm_packets_lost) > 0))
}

# dial_fails ADDRESS STATUS
dial_fails() {
    expect $EIO "$2 from" ask pairs_open 1 $FIRST "$1"
    ask pairs_free
}

lose_all_cm_packets() {
    ask set softhca_cm_loss_percent 100
    dial_fails $SECOND timeout
    ask set softhca_cm_loss_percent 0
    between $FIRST $SECOND
}

# The delay holds the thread with the peer's close on its way to the queue pair.
close_at_once() {
    ask set softhca_error_delay_us 20000
    for _ in {1..10}; do
        ask pairs_open 5 $FIRST $SECOND
        close_both_ends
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
    expect 0 "pair 47: not_over" ask pairs_show
    set_ports 1 up
    close_both_ends
    recovers cm $SECOND
}

notice_the_dead() {
    ask pairs_open 1 $FIRST $SECOND 2
    set_ports 1 down
    all_end_with "connection_lost connection_lost"
    set_ports 1 up
    recovers cm $SECOND
}

# The CM gives the alternate path no timeout, without which the second Send would never end.
migrate_and_lose_the_peer() {
    local before
    before=$(value_of softhca_migrations)
    ask pairs_open 1 $FIRST $SECOND
    ask hca_port 1 1 down
    ask pair_send
    equal $((before + 2)) "$(value_of softhca_migrations)"
    ask hca_port 1 2 down
    expect $EIO "connection_lost from" ask pair_send
    set_ports 1 up
    ask pairs_disconnect both
    all_end_with "connection_lost (ok|peer_closed)"
    recovers cm $SECOND
}

# IPoIB is down with the first port, so echoes cannot go on by a new connection.
migrate_under_load() {
    local before
    before=$(value_of softhca_migrations)
    ask traffic_start "$1" $FIRST $PATIENT
    ask hca_port 0 1 down
    ask traffic_flows
    equal $((before + 2)) "$(value_of softhca_migrations)"
    ask hca_port 0 1 up
    expect 0 "ended: canceled" ask traffic_stop
    recovers "$1" $FIRST
}

restart_subnet_manager() {
    ask group_join $FIRST 239.1.2.3
    ask hca_port 0 1 reregister
    ask group_await_error
    ask group_leave
    ask group_join $FIRST 239.1.2.3
    ask group_leave
}

# A client learns of it at once only if it has a request in flight. RDS dials again.
lose_ports() {
    ask traffic_start "$1" $FIRST $HASTY
    set_ports 0 down
    expect 0 "ended: (connection_lost|timeout)" ask traffic_await
    set_ports 0 up
    recovers "$1" $FIRST
}

# lose_hca PROTOCOL detach|fail. IPoIB must let go first, which established connections outlive.
lose_hca() {
    ask traffic_start "$1" $FIRST $PATIENT
    ask traffic_throttle on
    ask unplumb ib0
    ask traffic_throttle off
    ask traffic_flows
    if [[ $2 == fail ]]; then ask hca_fail 0; else remove 0; fi
    expect 0 "ended: device_removed" ask traffic_await
    expect 0 "0 devices" ask devices
    if [[ $2 == fail ]]; then remove 0; fi
    bring_up 0
    echoes "$1" $FIRST
}

# The closes are still with the CM when the loops are asked to end.
end_with_dead_peers() {
    ask pairs_open 7 $FIRST $FIRST
    ask set softhca_cm_loss_percent 100
    ask pairs_free
    ask pairs_unlisten
    ask loops_destroy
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
    require "RDS reads and writes a region of up to 1 MiB, between the HCAs" rds_rdma $FIRST $SECOND
    require "the same over IPv6" rds_rdma $SECOND6 $FIRST6
    require "the block example writes and reads buf_t's" block_on_bufs
    require "it loses no write when the target's HCA is replaced, and leaves no buffer" block_reconnects
    check "no Read or Write has named a kernel address" kernel_addresses_are_hidden

    require "a tenth of the CM's packets are lost" lose_some_cm_packets
    require "all of them are, and a dial times out" lose_all_cm_packets
    require "an address that nobody has is unreachable" dial_fails 192.0.2.99 unreachable
    require "both ends close at once, 50 times" close_at_once
    require "a new subnet manager's forgetting a membership is reported" restart_subnet_manager
    require "closes towards 48 dead peers stall nothing else" close_towards_the_dead
    require "an idle connection notices a dead peer" notice_the_dead
    require "a connection outlives its peer's port, and notices the loss of its alternate" migrate_and_lose_the_peer

    require "the second HCA detaches" take_down 1
    for protocol in "${PROTOCOLS[@]}"; do
        require "$protocol: the path migrates under load" migrate_under_load "$protocol"
        require "$protocol: both ports go down under load, and come back" lose_ports "$protocol"
        require "$protocol: the HCA detaches under load, and comes back" lose_hca "$protocol" detach
        require "$protocol: the HCA fails under load, and is replaced" lose_hca "$protocol" fail
    done

    require "the loops end, though their peers are dead" end_with_dead_peers
    require "the steps unload, and leave no buffer" unload lab_ibtf
    require "the module unloads, and leaves no buffer" unload rdmaport
    require "the HCA detaches, with nothing left on it" take_down 0
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: software iWARP in rdmaport.ko against Linux's siw in another guest, under rping and under our module
# lab-runs: 6.1/siw 6.12/siw
source "$LAB_HERE/kernel.bash"
source "$LAB_HERE/echo.bash"

prepare() { build_modules tests; }

serve_all() {
    local protocol
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do tell serve "$protocol" "$LAB_ADDR"; done
}

# exchange OTHER_SIDE CHECK...: serves each protocol, calls the other side, and runs one more check.
exchange() {
    local protocol
    require "the modules load" load_modules ledger
    open_session
    require "the servers listen" serve_all
    signal "$LAB_SIDE-listens"
    require "the other guest listens" await "$1-listens"
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do
        check "$protocol: $KERNEL_PROVIDER calls" kernel_pings "$protocol" "$LAB_PEER_ADDR"
    done
    check "${@:2}"
    signal "$LAB_SIDE-called"
    require "the other guest has finished" await "$1-called"
    close_session
    check "the ledger balances and the modules unload" unload_modules
}

guest() {
    KERNEL_PROVIDER=iwarp
    require "siw is gone" rdma link delete siw0
    exchange peer "the kernel calls rping -s" kernel_pings cm "$LAB_PEER_ADDR:7175"
}

peer() {
    require "rping listens" rping_server "$LAB_ADDR" 7175
    exchange guest "rping -V calls the kernel" rpings "$LAB_PEER_ADDR" 7174
}

# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: each protocol between rdmaport.ko in two guests, the normal build against the ledger's
# lab-runs: 6.1/rxe 6.1/siw 6.12/rxe 6.12/siw 6.1/iwarp 6.12/iwarp newest/iwarp
source "$LAB_HERE/kernel.bash"

prepare() { build_modules tests; }

serve_all() {
    local protocol
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do tell serve "$protocol" "$LAB_ADDR"; done
    tell serve rpc "[$LAB_ADDR6]:7000"
}

# exchange OTHER_SIDE BUILD
exchange() {
    local protocol
    require "the modules load" load_modules "$2"
    open_session
    require "the servers listen" serve_all
    signal "$LAB_SIDE-listens"
    require "the other guest listens" await "$1-listens"
    for protocol in "${KERNEL_PROTOCOLS[@]}"; do
        check "$protocol: kernel to kernel" kernel_pings "$protocol" "$LAB_PEER_ADDR"
    done
    check "rpc: kernel to kernel over IPv6" expect 0 "^3 echoes" tell ping rpc "[$LAB_PEER_ADDR6]:7000" 5001 3 1
    signal "$LAB_SIDE-called"
    require "the other guest has finished" await "$1-called"
    check "no RDS frame was damaged" equal 0 "$(counter rds_bad_frames)"
    close_session
    check "the modules unload" unload_modules
}

guest() { exchange peer .; }
peer() { exchange guest ledger; }

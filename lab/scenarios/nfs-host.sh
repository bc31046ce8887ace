# SPDX-License-Identifier: MIT OR GPL-2.0-only
# lab-about: Linux's NFS client mounts over siw, through `bridge nfs` on the host's software iWARP
# lab-runs: 6.1/siw
# lab-packages: nfs-kernel-server fio
# lab-to-guest: SERVER_PORT
# lab-to-host: BRIDGE_PORT
# lab-timeout: 900

# shellcheck source=lab/scenarios/nfs.bash
source "$LAB_HERE/nfs.bash"

prepare() { build_sweep; }

start_bridge() {
    start bridge rdmaport bridge nfs --from "rdma://127.0.0.1:$BRIDGE_PORT" --to "tcp://127.0.0.1:$SERVER_PORT"
    await_output bridge "listening on .* via iwarp"
}

host() {
    require "the bridge listens" start_bridge
    signal listening
    for version in 3 4.1; do
        await "kill-$version" || return 0
        stop bridge KILL
        require "the bridge listens again" start_bridge
        signal "restarted-$version"
    done
    await guest-done
    check "the bridge stops cleanly" stop bridge
}

restart_bridge() {
    signal "kill-$1"
    await "restarted-$1"
}

guest() {
    EXPORT_OPTIONS=insecure require "knfsd serves TCP" start_knfsd --port "$SERVER_PORT"
    require "the bridge is up" await listening
    for version in 3 4.0 4.1 4.2; do
        exercise_mount $version "$LAB_HOST_ADDR" "$BRIDGE_PORT" restart_bridge $version
    done
}

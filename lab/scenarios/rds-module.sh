# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: our RDS in the kernel module, against Linux's rds_rdma
# lab-runs: 6.1/rxe 6.12/rxe
# lab-timeout: 300
source "$LAB_HERE/kernel.bash"
source "$LAB_HERE/rds.bash"

prepare() { build_modules ledger external EXT="$LAB_ROOT/tests/rdsv3/lab/rds_agent"; }

# The ledger build bounces every buffer, so a missing sync shows as wrong data.
start_agent() {
    modprobe rdma_cm
    insmod "$KERNEL_BUILD/ledger/rdmaport.ko"
    LOG_LINES=$(dmesg | wc -l)
    start agent insmod "$KERNEL_BUILD/rds_agent/rdmaport_rds_agent.ko" address="$1" ${2:+"first_call=$2"}
}

agent_said() { [[ $(dmesg | tail -n +$((LOG_LINES + 1))) == *"rds agent: "*"$1"* ]]; }

finish_agent() {
    finish agent
    rmmod rdmaport_rds_agent rdmaport
}

guest() { run_agent; }
peer() { drive_from_linux; }

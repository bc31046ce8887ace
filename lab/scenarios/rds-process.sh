# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash source-path=SCRIPTDIR
# lab-about: our RDS in a process, against Linux's rds_rdma
# lab-runs: 6.1/rxe 6.12/rxe
# lab-timeout: 300
source "$LAB_HERE/rds.bash"

start_agent() { start agent "$LAB_BUILD/tests/rdsv3/rds-agent" verbs "$1" "$2"; }
agent_said() { has_printed agent "$1"; }
finish_agent() { finish agent; }

guest() { run_agent; }
peer() { drive_from_linux; }

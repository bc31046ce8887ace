# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# The scenario behind `lab exec`.
# lab-runs: 6.12/rxe
# lab-timeout: 3600

load() {
    local needs
    needs=$(modinfo -F depends "$1")
    for module in ${needs//,/ }; do
        [[ -d /sys/module/${module//-/_} ]] || modprobe "$module"
    done
    insmod "$1"
}

guest() {
    local file
    while read -r file; do
        if [[ $file ]]; then require "load $file" load "$file"; fi
    done <<< "$LAB_MODULES"
    cd "$LAB_DIRECTORY" || exit
    check "$LAB_COMMAND" eval "$LAB_COMMAND"
}

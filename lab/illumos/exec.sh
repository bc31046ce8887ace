# SPDX-License-Identifier: MIT OR GPL-2.0-only
# shellcheck shell=bash
# The scenario behind `lab exec --on illumos`.
# lab-runs: illumos
# lab-modules: rdmaport
# lab-timeout: 3600

guest() {
    local file kind loaded=()
    while read -r file; do
        [[ $file ]] || continue
        if [[ -e $file.conf ]]; then kind=drv; else kind=misc; fi
        require "load $file" ask modload "$kind/${file##*/}"
        loaded=("${file##*/}" "${loaded[@]}")
    done <<< "$LAB_MODULES"
    if [[ $LAB_COMMAND ]]; then check "$LAB_COMMAND" eval "ask $LAB_COMMAND"; fi
    for file in "${loaded[@]}"; do check "$file unloads, and leaves no buffer" unload "$file"; done
}

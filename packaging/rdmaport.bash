# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Completion for rdmaport. It reads the command's own --help, and so knows whatever that version knows.

# Prints each of the options in the help text as "--count COUNT" and "-c COUNT".
_rdmaport_options() {
    sed -nE 's/^  (-\w) \[ (--[^ ]+) ]( [^ ]+)?.*/\1\3\n\2\3/p; t; s/^  (--[^ ]+( [^ ]+)?).*/\1/p' <<<"$1"
}

# Completes the command line of `run` that starts at word $1, with that command's own completion if there is any.
_rdmaport_wrapped() {
    if declare -F _command_offset >/dev/null; then
        _command_offset "$1"
    elif (($1 == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
    else
        mapfile -t COMPREPLY < <(compgen -f -- "$2")
    fi
}

_rdmaport() {
    local program=${1/#\~\//$HOME/} current=${2#=} help word option value='' words=() choices='' index=0
    help=$("$program" --help 2>/dev/null) || return

    # `value` names the value that the word after an option must be.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        ((++index))
        if [[ $word == = ]]; then
            continue
        elif [[ -n $value ]]; then
            value=
        elif [[ ${words[0]:-} == run && ($word == -- || $word != -*) ]]; then
            [[ $word != -- ]] || ((++index))
            _rdmaport_wrapped "$index" "$current"
            return
        elif [[ $word == -* ]]; then
            option=$word
            value=$(_rdmaport_options "$help" | awk -v name="$word" '$1 == name { print $2 }')
        else
            words+=("$word")
            ((${#words[@]} > 1)) || help=$("$program" "$word" --help 2>/dev/null) || return 0
        fi
    done

    if [[ $value == NAME ]]; then
        choices=$(sed -nE "s/^  $option NAME +([^(]*).*/\1/p" <<<"$help" | sed -E 's/, | or /|/g')
    elif [[ $value == KINDS ]]; then
        choices=$(sed -n "/^  $option KINDS/,/^  -/{/^  --seed/!p}" <<<"$help" | grep -oE 'all|\w+-\w+|delay' | tr '\n' '|')
    elif [[ -n $value ]]; then
        choices=$value
    elif [[ $current == -* ]]; then
        choices=$(_rdmaport_options "$help" | awk '/^--/ { printf "%s|", $1 }')
    elif [[ ${words[0]:-} == run ]]; then
        _rdmaport_wrapped "$COMP_CWORD" "$current"
    elif ((${#words[@]} == 0)); then
        choices=$(awk '/^  rdmaport / { printf "%s|", $2 }' <<<"$help")
    else
        choices=$(awk -v at=$((3 + ${#words[@]})) 'NR == 1 { print $at }' <<<"$help" | tr -d '[]')
    fi

    case $choices in
    FILE)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
        ;;
    URL)
        compopt -o nospace 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -W 'rdma:// tcp://' -- "$current")
        ;;
    HOST*) mapfile -t COMPREPLY < <(compgen -A hostname -- "$current") ;;
    *'|'*) mapfile -t COMPREPLY < <(compgen -W "${choices//|/ }" -- "$current") ;;
    esac
}

complete -F _rdmaport rdmaport

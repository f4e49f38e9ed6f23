# Bash completion for anyrdma. It reads the command's own help, so it knows every option.
# shellcheck shell=bash

_anyrdma_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_anyrdma() {
    local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} help values i
    local depth=1

    if ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} == cluster ]]; then depth=2; fi
    if ((COMP_CWORD == depth)); then
        help=$("$1" "${COMP_WORDS[@]:1:depth-1}" --help)
        _anyrdma_offer "$(sed -n 's/^  \([-a-z]\+\).*/\1/p' <<<"$help")" "$word"
        return
    fi
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            if declare -F _command_offset >/dev/null; then _command_offset $((i + 1)); fi
            return
        fi
    done

    # Bash splits --name=value into three words.
    if [[ $word == = ]]; then
        word=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    help=$("$1" "${COMP_WORDS[@]:1:depth}" --help 2>/dev/null)
    if [[ $word == -* ]]; then
        _anyrdma_offer "$(sed -n 's/^ \+\(-., \)\?\(--[-a-z0-9]\+\).*/\2/p' <<<"$help")" "$word"
    elif [[ $previous =~ ^--[-a-z0-9]+$ ]]; then
        values=$(sed -n "s/^ .*${previous}[ =]\([-a-z0-9]\+|[-a-z0-9|]\+\).*/\1/p" <<<"$help")
        _anyrdma_offer "${values//|/ }" "$word"
    fi
}

complete -o default -F _anyrdma anyrdma

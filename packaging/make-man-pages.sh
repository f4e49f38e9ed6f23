#!/bin/bash
# Writes a man page for the command and each subcommand, from their own help.
# Usage: make-man-pages.sh PATH_OF_ANYRDMA FOLDER
set -euo pipefail
umask 022

anyrdma=$1 folder=$2
if ! command -v help2man >/dev/null; then
    echo "help2man is not installed, so there will be no man pages" >&2
    exit 0
fi
version=$("$anyrdma" --version)
mkdir -p "$folder"

# page NAME SUMMARY HELP_ARGUMENTS SEE_ALSO
page() {
    printf '[NAME]\n%s \\- %s\n[SEE ALSO]\n%s\n' "$1" "$2" "$4" |
        help2man --no-info --no-discard-stderr --include /dev/stdin --help-option "$3" \
            --version-string "${version#* }" --source "$version" "$(printf %q "$anyrdma")" |
        sed "s/^\.TH [^ ]*/.TH ${1^^}/" | gzip -9n >"$folder/$1.1.gz"
}

# pages SUMMARY SEE_ALSO [COMMAND...]: of a command, and of those that its help lists
pages() {
    local summary=$1 others=$2 title name help
    shift 2
    title=$(IFS=- && echo "anyrdma${1:+-}$*")
    help=$("$anyrdma" "$@" --help)

    while read -r name help; do
        pages "${help,}" "$title(1)" "$@" "$name"
        others+="${others:+, }$title-$name(1)"
    done < <(sed -n '/^Commands:/,/^$/s/^  \([a-z]\)/\1/p' <<<"$help")
    page "$title" "$summary" "$* --help" "$others"
}

pages "an RDMA device in userspace" ""

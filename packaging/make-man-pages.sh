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
commands=$("$anyrdma" --help | sed -n 's/^  \([a-z]\)/\1/p')
mkdir -p "$folder"

# page NAME SUMMARY HELP_ARGUMENTS SEE_ALSO
page() {
    printf '[NAME]\n%s \\- %s\n[SEE ALSO]\n%s\n' "$1" "$2" "$4" |
        help2man --no-info --no-discard-stderr --include /dev/stdin --help-option "$3" \
            --version-string "${version#* }" --source "$version" "$(printf %q "$anyrdma")" |
        sed "s/^\.TH [^ ]*/.TH ${1^^}/" | gzip -9n >"$folder/$1.1.gz"
}

others=
while read -r name summary; do
    page "anyrdma-$name" "${summary,}" "$name --help" "anyrdma(1)"
    others+="${others:+, }anyrdma-$name(1)"
done <<<"$commands"
page anyrdma "an RDMA device in userspace" --help "$others"

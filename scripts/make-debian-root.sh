#!/bin/bash
# Runs mmdebstrap for this machine's Debian release, from the sources and proxy that its apt uses.
# Usage: make-debian-root.sh TARGET [MMDEBSTRAP_OPTION...]
set -euo pipefail

target=$1
shift
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
sources=()
for file in /etc/apt/sources.list /etc/apt/sources.list.d/{debian,ubuntu}.sources; do
    if grep -qs '^[^#]' "$file"; then sources+=("$file"); fi
done
mmdebstrap --aptopt <(apt-config dump | grep '^Acquire::https\?::Proxy ') "$@" \
    "$release" "$target" "${sources[@]}" </dev/null

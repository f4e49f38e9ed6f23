#!/bin/bash
# Installs what this machine lacks of the named lists in scripts/packages, on Debian or Ubuntu.
# Usage: install-packages.sh LIST...      ANYRDMA_NO_INSTALL=1 turns it off.
set -euo pipefail

[[ -z ${ANYRDMA_NO_INSTALL:-} ]] || exit 0

wanted=()
for list in "$@"; do
    names=$(sed 's/#.*//' "$(dirname "$0")/packages/$list.txt")
    read -r -d '' -a more <<<"$names" || true
    wanted+=("${more[@]}")
done

if ! command -v apt-get >/dev/null; then
    echo "Not Debian or Ubuntu, so assuming that the equivalents of these are installed:" \
        "${wanted[*]}" >&2
    exit 0
fi

# A name counts if an installed package has it or provides it.
present=$(dpkg-query --show --showformat '${db:Status-Status} ${Package} ${Provides}\n' |
    sed -n 's/^installed//p' | tr '\n,' '  ')
missing=()
for name in "${wanted[@]}"; do
    [[ "$present " == *" $name "* ]] || missing+=("$name")
done
((${#missing[@]})) || exit 0

as_root=()
if ((EUID != 0)); then
    # sudo may ask for a password only where somebody can answer.
    if command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
        as_root=(sudo)
    else
        echo "Some packages are missing. Install them as root, then try again:" >&2
        echo "    apt-get update && apt-get install --no-install-recommends ${missing[*]}" >&2
        exit 1
    fi
fi

echo "Installing ${missing[*]}"
# One unreachable source must not keep the others from serving.
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"

#!/bin/bash
# Proves that the package lists are whole: in a minimal root that has only make, runs `make demo`
# and `make test` on the last commit. Then installs the .deb there and uses it.
# Usage: test-minimal-root.sh [MAKE_ARGUMENT...]
# shellcheck disable=SC2016 # mmdebstrap's hooks get the root as $1
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
git archive --prefix anyrdma/ HEAD >"$work/source.tar"
cat >"$work/steps.sh" <<STEPS
set -eux
cd /anyrdma
make demo ${*@Q}
make test ${*@Q}
make package ${*@Q}
apt-get install --yes ./build/packages/*.deb
cd / && rm -r /anyrdma
anyrdma run -- ibv_devinfo | grep PORT_ACTIVE
STEPS

# The kernel lets no process in a chroot make namespaces, so the tests that need them skip.
scripts/make-debian-root.sh /dev/null --variant minbase --include make \
    --customize-hook "tar-in $work/source.tar /" \
    --customize-hook "upload $work/steps.sh /steps.sh" \
    --customize-hook 'env -u APT_CONFIG chroot "$1" bash /steps.sh'
echo "The minimal root lacked nothing."

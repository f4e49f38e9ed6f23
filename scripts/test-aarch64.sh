#!/bin/bash
# Builds for aarch64, and runs the tests of the verbs and the library under QEMU's user mode.
# Usage: test-aarch64.sh BUILD_FOLDER [CASE...]
set -euo pipefail
cd "$(dirname "$0")/.."

build=$(realpath -m "$1")
shift
export AARCH64_ROOT=$build/root

if [[ ! -e $AARCH64_ROOT/complete ]]; then
    rm -rf "$AARCH64_ROOT"
    mkdir -p "$AARCH64_ROOT"
    libraries=$(grep -e '-dev$' scripts/packages/build.txt | paste -sd,)
    scripts/make-debian-root.sh - --variant extract --architectures arm64 --include "$libraries" |
        tar -x -C "$AARCH64_ROOT" --exclude ./dev
    # Absolute links would lead to this machine's own files.
    find "$AARCH64_ROOT" -type l -lname '/*' -printf '%l\0%p\0' |
        while IFS= read -r -d '' to && IFS= read -r -d '' link; do
            ln -sfnr "$AARCH64_ROOT$to" "$link"
        done
    touch "$AARCH64_ROOT/complete"
fi

cmake -S . -B "$build" -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake
cmake --build "$build" --parallel "${JOBS:-$(nproc)}"

# An emulated program cannot exec another, so the library is preloaded by hand.
emulate() {
    qemu-aarch64 -L "$AARCH64_ROOT" -E "LD_PRELOAD=$build/lib/libanyrdma-preload.so" "$@"
}
emulate "$build/tests/preload/opener" libibverbs.so.1 "$build/tests/preload/libplugin.so"
# That case needs --zerocopy always, and QEMU ignores madvise.
emulate "$build/tests/preload/preload-test" '^wrappers/discarded*'
# QEMU crashes when a forked child starts a thread, ignores madvise, and lacks preadv2 and seccomp.
# Its mmap and mremap are not quite those of Linux. It is too slow for the large cases, and for the
# short time-outs of the XRC ones.
emulate "$build/tests/verbs-test" "$@" ^fork ^sandbox ^paging '^*/destroying_*_withdraws_*' \
    '^process/threads_of*' '^regions/memory_that_is_not*' '^regions/refused_rereg*' \
    ^huge ^capacity ^scale ^soak ^xrc ^churn ^halves ^words ^sharing ^pinned ^unchanged \
    ^hooks '^unmapping/*_nothing'

#!/bin/sh
# Runs a command with jemalloc in place of glibc's allocator, or skips.
# Usage: with_jemalloc.sh COMMAND...
set -eu

export LD_PRELOAD=libjemalloc.so.2
if ! grep -q libjemalloc /proc/self/maps 2>/dev/null; then
    echo "jemalloc is not installed"
    exit 77
fi
# So that it gives freed memory back at once, by munmap, as it otherwise does rarely.
MALLOC_CONF=retain:false,dirty_decay_ms:0,muzzy_decay_ms:0 exec "$@"

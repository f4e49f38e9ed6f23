#!/bin/bash
# Runs each fuzzer whose name matches, keeping what it learns and any failing input in BUILD/corpus.
# Usage: fuzz.sh BUILD SECONDS REGEX
set -euo pipefail
build=$1 seconds=$2 pattern=$3

ran=0
for fuzzer in "$build"/fuzzers/*_fuzzer; do
    name=$(basename "$fuzzer" _fuzzer)
    [[ $name =~ $pattern ]] || continue
    corpus=$build/corpus/$name
    inputs=("$corpus")
    [[ ! -d tests/fuzz/seeds/$name ]] || inputs+=("tests/fuzz/seeds/$name")
    mkdir -p "$corpus"
    # Several inputs are scripts, which by default would take minutes to grow past a few steps.
    if ! ANYRDMA_LOG=off "$fuzzer" -max_total_time="$seconds" -timeout=20 -len_control=5 \
        -artifact_prefix="$corpus-" "${inputs[@]}" >"$corpus.log" 2>&1; then
        tail -n 60 "$corpus.log"
        echo "fuzz: $name failed" >&2
        exit 1
    fi
    echo "$name: $(tail -n 1 "$corpus.log"), $(grep -ao 'cov: [0-9]*' "$corpus.log" | tail -n 1)"
    ran=$((ran + 1))
done
if ((ran == 0)); then
    echo "fuzz: no fuzzer matches $pattern" >&2
    exit 1
fi

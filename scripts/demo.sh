#!/bin/bash
# Runs the system's own perftest between two processes, and shows latency and bandwidth.
# Usage: demo.sh PATH_OF_ANYRDMA
set -euo pipefail

anyrdma=$1
server=
log=$(mktemp)
trap '[[ -z $server ]] || kill "$server" 2>/dev/null; rm -f "$log"' EXIT

listening() {
    grep -qs "$(printf ':%04X [0:]* 0A' "$1")" /proc/net/tcp /proc/net/tcp6
}

# measure TITLE COLUMN UNIT PROGRAM ARGUMENT...: COLUMN is that of perftest's result line.
measure() {
    local title=$1 column=$2 unit=$3 port=$((18515 + RANDOM % 10000)) result
    shift 3
    while listening $port; do ((port += 1)); done
    local command=(timeout 60 "$anyrdma" run -- "$@" -d anyrdma0 -F -p "$port")

    "${command[@]}" >"$log" 2>&1 &
    server=$!
    until listening $port || ! kill -0 $server 2>/dev/null; do sleep 0.05; done
    if ! result=$("${command[@]}" 127.0.0.1 2>&1) || ! wait $server; then
        printf '%s failed.\nServer:\n%s\nClient:\n%s\n' "$1" "$(cat "$log")" "$result" >&2
        exit 1
    fi
    server=
    result=$(awk -v column="$column" '$1 ~ /^[0-9]+$/ { print $column }' <<<"$result")
    printf '  %-28s %8.2f %-7s %s\n' "$title" "$result" "$unit" "$*"
}

export LC_ALL=C
echo "Unmodified perftest between two processes, with no adapter, kernel module or root:"
echo
measure "Send latency, 8 B" 5 "us" ib_send_lat -s 8 -n 100000
measure "Write latency, 8 B" 5 "us" ib_write_lat -s 8 -n 100000
measure "Send rate, 8 B" 5 "M/s" ib_send_bw -s 8 -D 2
measure "Write bandwidth, 64 KiB" 4 "Gbit/s" ib_write_bw --report_gbits -D 2
measure "Read bandwidth, 64 KiB" 4 "Gbit/s" ib_read_bw --report_gbits -D 2
echo
echo "Try it in two terminals:"
echo "  $anyrdma run -- ib_write_bw -F"
echo "  $anyrdma run -- ib_write_bw -F localhost"

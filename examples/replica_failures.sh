#!/bin/bash
# Partitions the service of replica.c, heals it, crashes a node, and checks what its clients read.
# Usage: anyrdma cluster run --hosts client,a,b,c -- examples/replica_failures.sh PATH_OF_REPLICA
set -euo pipefail

replica=${1:-build/examples/replica}
disks=$(mktemp -d)
trap 'rm -r "$disks"' EXIT

start() { read -r < <(anyrdma cluster exec "$1" -- "$replica" serve "$disks/$1"); }
put() { "$replica" put "$1" a b c >/dev/null; }
get_on() { anyrdma cluster exec "$1" -- "$replica" get a b c || echo refused; }
expect() {
    echo "$1: $3"
    [[ $3 == "$2" ]] || { echo "but that should be: $2" && exit 1; }
}

start a; start b; start c
put first
expect "all are well" first "$(get_on c)"

anyrdma cluster partition client,a,b c
put second
expect "the minority" refused "$(get_on c)"

anyrdma cluster heal
anyrdma cluster crash a
expect "c is behind, and a has crashed" second "$(get_on c)"

anyrdma cluster restart a
start a
anyrdma cluster down b
expect "a is back, and b is unplugged" second "$(get_on client)"

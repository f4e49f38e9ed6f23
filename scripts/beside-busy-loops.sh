#!/bin/sh
# Usage: beside-busy-loops.sh COUNT COMMAND...
# Runs a command while so many processes spin. They end with this script, however it ends.
set -eu

count=$1
shift
for _ in $(seq "$count"); do
    setpriv --pdeathsig KILL sh -c 'while :; do :; done' &
done
"$@"

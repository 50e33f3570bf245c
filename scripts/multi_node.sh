#!/usr/bin/env bash
# Checks one server that spans nodes. Run it on each node; node 0 sends the requests and has the verdict.
#
#   scripts/multi_node.sh NODE_RANK NODES HOST:PORT [CHECK_OPTIONS] -- SERVE_ARGS
#
# HOST is node 0's address. The options go to `sglang-guards check`, which runs --on gpu unless they say sim.
set -euo pipefail
if [ $# -lt 4 ] || [[ " ${*:4} " != *" -- "* ]]; then
  sed -n '2,6s/^# \?//p' "$0" >&2
  exit 2
fi
exec "${PYTHON:-python3}" -m sglang_guards check --on gpu --node "$1" "${@:4}" --nnodes "$2" --dist-init-addr "$3"

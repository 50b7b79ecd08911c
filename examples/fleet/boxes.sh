#!/bin/sh
# Workers on this machine that stand in for boxes. Each has a state folder of its name here.
set -eu

usage() {
  echo "usage: boxes.sh join INVITE NAME... | on NAME... | off NAME..." >&2
  exit 2
}

state() {
  berth nodes --selector "name=$1" 2>/dev/null | awk 'NR == 2 { print $3 }'
}

on() {
  berth daemon --dir "$PWD/$1" --name "$1" --listen 127.0.0.1:0 >>"$1.log" 2>&1 &
  echo $! >"$1.pid"
  until state "$1" | grep -q ready; do
    kill -0 $! 2>/dev/null || { cat "$1.log" >&2; exit 1; }
    sleep 0.2
  done
}

# What it runs goes on, as on a box that has lost its link.
off() {
  kill "$(cat "$1.pid")"
  rm "$1.pid"
  until [ "$(state "$1")" = offline ]; do sleep 0.2; done
}

[ $# -ge 2 ] || usage
verb=$1
shift
case $verb in
  join) export BERTH_JOIN="$1"; shift; verb=on ;;
  on | off) ;;
  *) usage ;;
esac
for name; do "$verb" "$name"; done

#!/bin/sh
# Stands in for a power switch and a flasher. It fails to wipe while the file "jammed" exists.
set -eu
# Hooks run for every workload on the node, also those with no board.
[ -n "${BERTH_DEVICE_BOARD-}" ] || exit 0
if [ "$1" = wipe ] && [ -e jammed ]; then
  echo "$BERTH_DEVICE_BOARD does not answer" >&2
  exit 1
fi
echo "$1 $BERTH_DEVICE_BOARD for $BERTH_WORKLOAD" >>board.log

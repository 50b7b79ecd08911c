name: smoke
kind: job
command: echo "testing on $BERTH_DEVICE_BOARD"
selector: rack=lab
resources: { board: 1 }
timeout: 10m

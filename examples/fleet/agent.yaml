name: agent
kind: system
selector: site
env:
  VERSION: v1
# v2 crashes on box2, which stands for a box with a bad disk.
command: |
  [ "$VERSION $BERTH_NODE" != "v2 box2" ] || exit 1
  echo "agent $VERSION"
  exec sleep infinity
update:
  stages: [ring=canary, 50%]
  parallel: 40%
  maxFailures: 1

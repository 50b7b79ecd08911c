labels: { rack: lab }
devices:
  # A real board would also list its files: { id: board-a, paths: [/dev/ttyUSB0] }
  board: [{ id: board-a }]
hooks:
  beforePlace: { command: ./board.sh power-on, timeout: 30s, onFailure: refuse }
  afterUnload: { command: ./board.sh wipe, timeout: 30s, onFailure: halt }

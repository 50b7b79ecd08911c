name: alice-sweep
kind: job
files: project
command: sh train.sh --lr $lr --seed $seed --clip off
matrix:
  lr: [0.1, 0.01]
  seed: [1, 2, 3]
parallel: 2
maxFailures: 2
resources: { gpu: 1 }
timeout: 4h
keepFor: 168h

#!/bin/sh
# Stands in for training: train.sh --lr RATE --seed NUMBER --clip on|off. One run diverges unless gradients are clipped.
set -eu
lr=$2 seed=$4 clip=$6
if [ "$lr $seed $clip" = "0.1 2 off" ]; then
  echo "the loss is NaN" >&2
  exit 1
fi
mkdir -p out
echo "trained with lr $lr and seed $seed" | tee out/report.txt

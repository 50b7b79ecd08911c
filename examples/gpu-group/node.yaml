# Each id is what CUDA_VISIBLE_DEVICES takes: an index or a UUID, as "nvidia-smi -L" lists them.
devices:
  gpu:
    - { id: 0, labels: { model: a100 } }
    - { id: 1, labels: { model: a100 } }

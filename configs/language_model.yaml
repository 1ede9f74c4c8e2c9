# A small language model under a cap on GPU memory. It is made for a GPU, and slow without one.
objective: ../examples/language_model.py:objective
trials: 60
sampler: {name: tpe, n_startup_trials: 30}
pruner: {name: percentile, percentile: 75, n_startup_trials: 12, n_warmup_steps: 75}
gpu_memory: 1.5GiB
per_gpu: 4
space:
  lr: {low: 1e-3, high: 1e-2, log: true}
  width: {low: 64, high: 512, step: 64}
  layers: {low: 2, high: 8}
  batch_size: {choices: [16, 32, 64, 128, 256]}
  steps: {value: 180}

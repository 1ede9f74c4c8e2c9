# The sweep that made this folder. `add lr=0.05 width=64` and `confirm` followed it.
objective: train.py:objective
name: stored
dir: .
direction: maximize
trials: 4
seed: 1
parallel: 1
gpus: 0
forbid: [{width: 16}]
space:
  lr: {low: 1e-4, high: 1e-1, log: true}
  width: {choices: [16, 32, 64]}

# The sweep that made this folder. Trial 3 was ended by `stop`, trial 2 was run again by `retry`,
# and the sweep was stopped while its last trial ran.
objective: train.py:objective
name: stored
dir: .
direction: maximize
seed: 1
parallel: 1
gpus: 0
retries: 1
keep: 2
population: {size: 4, generations: 2}
space:
  lr: {low: 1e-4, high: 1e-1, log: true}
  layers: {choices: [[8], [8, 8]]}

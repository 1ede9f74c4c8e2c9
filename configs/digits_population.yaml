# Population-based training on scikit-learn's digits: 8 networks, each trained in 10 segments.
objective: ../examples/digits_population.py:objective
direction: maximize
population: {size: 8, generations: 10}
keep: 3
space:
  lr: {low: 1e-4, high: 0.3, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  dropout: {low: 0.0, high: 0.6}

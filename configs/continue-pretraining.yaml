# More pretraining for a trained model, on all four kinds of group. Add your own series to the generated ones.
model:
  init: amazon/chronos-2
data:
  horizon: 64
  min_context: 24
  min_horizon: 16
  kinds: {univariate: 0.4, cross_learning: 0.1, multivariate: 0.1, covariate: 0.4}
  augment: true
  sources:
    - {synthetic: mixed}
train:
  steps: 1000
  batch_tokens: 4096
  warmup_steps: 50
  checkpoint_every: 250
  validate_every: 100
  patience: null

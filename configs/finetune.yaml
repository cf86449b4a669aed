# Fine-tuning defaults. They lie under every config that sets model.init; only data.sources is left to give.
model:
  init: amazon/chronos-2
data:
  context: auto
  horizon: 32
  # Windows look as they will when forecasting: whole histories, every column, nothing distorted.
  min_context: null
  min_horizon: null
  kinds: null
  augment: false
train:
  steps: 120
  batch_tokens: 1024
  optimizer: adamw
  weight_decay: 0
  warmup_steps: 10
  checkpoint_every: 60
  validate_every: 20
  patience: 4

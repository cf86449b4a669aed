run:
  dir: mini/zero3
  seed: 0
  score_on: null
model:
  size: tiny
  init: null
  width: 6
  feed_forward: 7
  blocks: 1
  heads: 1
  head_dim: 4
  patch_size: 4
  quantiles:
  - 0.1
  - 0.5
  - 0.9
  routing: []
  pruned: false
data:
  sources:
  - synthetic: mixed
  context: 32
  horizon: 8
  min_context: 8
  min_horizon: 4
  first_stage: null
  kinds:
    univariate: 0.4
    cross_learning: 0.1
    multivariate: 0.1
    covariate: 0.4
  max_group: 12
  augment: true
  cache: null
train:
  steps: 12
  batch_tokens: 256
  device_tokens: 4096
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.05
  warmup_steps: 50
  decay_share: 0.6
  clip: 1.0
  relative_loss: false
  lora: null
  teacher: null
  teacher_share: 0.8
  precision: fp32
  strategy: zero3
  devices: 3
  nodes: 1
  workers: 0
  activation_checkpointing: false
  compile: false
  timeout_minutes: 30.0
  checkpoint_every: 6
  keep_checkpoints: 2
  validate_every: 10
  validation_tokens: 64
  patience: null
wandb:
  mode: disabled
  project: chronoforge
  entity: null
  name: null
  tags: []

# The shipped `mini`: what `pretrain-cpu` made, trained on for another 70 minutes on one CPU core with bf16.
base: pretrain-cpu
run:
  seed: 1  # other windows than in the first part
model:
  init: runs/pretrain-cpu
data:
  max_group: 16
  augment: true
  kinds: {univariate: 0.58, cross_learning: 0.04, multivariate: 0.06, covariate: 0.32}
  # A model that knows the calendars' seasons can go on to learn others, which one from scratch does not.
  first_stage:
    share: 0.12
    min_context: 150
    context: 600
    min_horizon: 48
    horizon: 96
    kinds: {univariate: 0.85, covariate: 0.15}
  sources:
    - {synthetic: mixed, weight: 0.71, first_weight: 0.25}
    - {synthetic: mixed, decoys: true, weight: 0.09, first_weight: 0}
    - {synthetic: drills, weight: 0.05}
    - {synthetic: drills, decoys: true, weight: 0.02}
    - {synthetic: drills, periods: [3, 400], weight: 0.07, first_weight: 0.6}
    # Weekly sales.
    - {synthetic: drills, periods: [52, 52], weight: 0.02, first_weight: 0.05}
    - {synthetic: trend_season, periods: [52, 52], weight: 0.04}
train:
  steps: 8000
  batch_tokens: 6144
  optimizer: muon
  lr: 0.0025
  weight_decay: 0.05
  warmup_steps: 50
  decay_share: 0.85
  validate_every: 1000
  patience: null

# The 28M model from scratch on generated series alone, with no network. Sized by estimate for 20 minutes on one H100.
run:
  score_on: m3_monthly
model:
  size: small
  patch_size: 24
data:
  context: 2048
  horizon: 192
  min_horizon: 8
  kinds: {univariate: 0.45, cross_learning: 0.07, multivariate: 0.08, covariate: 0.4}
  first_stage:
    share: 0.05
    context: 240
    min_horizon: 48
    horizon: 48
    max_group: 3
    kinds: {univariate: 0.35, cross_learning: 0, multivariate: 0, covariate: 0.65}
  sources:
    - {synthetic: mixed}
train:
  steps: 25000
  batch_tokens: 32768
  relative_loss: true
  warmup_steps: 300
  decay_share: 0.8
  checkpoint_every: 2000

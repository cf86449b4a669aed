# A small model from scratch on generated series, in an hour on two CPU cores, with no network. `mini` starts as this.
run:
  score_on: m3_monthly
model:
  size: tiny
  feed_forward: 384
  blocks: 6
  # A day of hours, or two years of months: seasons that line up with patches are learned far sooner.
  patch_size: 24
data:
  context: 2048
  min_context: 32
  min_horizon: 8
  horizon: 288
  max_group: 8
  kinds: {univariate: 0.57, cross_learning: 0.03, multivariate: 0.06, covariate: 0.34}
  # Drills alone, with long futures, teach seasons and covariates' effects.
  first_stage:
    share: 0.11
    plain_loss: true  # a relative one favours what is learned already
    min_context: 160
    context: 1000
    min_horizon: 72
    horizon: 120
    max_group: 3
    kinds: {univariate: 0.55, cross_learning: 0, multivariate: 0, covariate: 0.45}
  sources:
    - {synthetic: mixed, weight: 0.92, first_weight: 0}
    - {synthetic: drills, weight: 0.08}
train:
  steps: 6800
  batch_tokens: 4096
  relative_loss: true
  decay_share: 0.8
  checkpoint_every: 400

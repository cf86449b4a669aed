# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
  # A day of hours, or two years of months: seasons that line up with patches are learned far sooner.
  patch_size: 24
data:
  context: 720
  min_context: 40
  min_horizon: 8
  horizon: 96
  max_group: 6
  kinds: {univariate: 0.7, cross_learning: 0.02, multivariate: 0.02, covariate: 0.26}
  # Drills alone, with long futures, teach seasons and covariates' effects.
  first_stage:
    share: 0.22
    plain_loss: true  # a relative one favours what is learned already
    min_context: 96
    context: 480
    min_horizon: 72
    horizon: 96
    max_group: 3
    kinds: {univariate: 0.45, cross_learning: 0, multivariate: 0, covariate: 0.55}
  sources:
    - {synthetic: mixed, weight: 0.62, first_weight: 0}
    # Minutes are only enough for monthly series if the data is full of them.
    - {synthetic: trend_season, weight: 0.18, first_weight: 0}
    - {package: m1, weight: 0.14, first_weight: 0, mixup: 0.5, allow_benchmark: true}
    - {synthetic: drills, weight: 0.06}
train:
  steps: 2000
  batch_tokens: 3072
  relative_loss: true
  decay_share: 0.7
  checkpoint_every: 1000

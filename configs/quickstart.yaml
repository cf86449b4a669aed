# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
  # A day of hours, or two years of months: seasons that line up with patches are learned far sooner.
  patch_size: 24
data:
  context: 512
  min_context: 48
  min_horizon: 24
  horizon: 48
  first_stage: {share: 0.6, context: 160, horizon: 24}
  kinds: {univariate: 0.76, cross_learning: 0.02, multivariate: 0.02, covariate: 0.2}
  sources:
    - {synthetic: mixed, weight: 0.55}
    # Minutes are only enough to learn seasons from data that is full of them.
    - {synthetic: trend_season, weight: 0.3}
    - {package: m1, weight: 0.15, mixup: 0.5, allow_benchmark: true}
train:
  steps: 1700
  batch_tokens: 4096
  checkpoint_every: 1000

# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
  # A day of hours, or two years of months: seasons that line up with patches are learned far sooner.
  patch_size: 24
data:
  context: 512
  min_context: 40
  min_horizon: 8
  horizon: 48
  max_group: 6
  kinds: {univariate: 0.7, cross_learning: 0.02, multivariate: 0.02, covariate: 0.26}
  # Small groups with long known futures teach a model to read each covariate's effect from the history.
  first_stage:
    share: 0.35
    context: 160
    min_horizon: 48
    horizon: 48
    max_group: 3
    kinds: {univariate: 0.35, cross_learning: 0, multivariate: 0, covariate: 0.65}
  sources:
    - {synthetic: mixed, weight: 0.6}
    # Minutes are only enough to learn seasons from data that is full of them.
    - {synthetic: trend_season, weight: 0.28}
    - {package: m1, weight: 0.12, mixup: 0.5, allow_benchmark: true}
train:
  steps: 1600
  batch_tokens: 4096
  relative_loss: true
  decay_share: 0.8
  checkpoint_every: 1000

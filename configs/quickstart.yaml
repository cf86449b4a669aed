# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
data:
  context: 512
  min_context: 48
  min_horizon: 32
  horizon: 48
  first_stage: {share: 0.8, context: 160, horizon: 32}
  kinds: {univariate: 0.8, cross_learning: 0.04, multivariate: 0.04, covariate: 0.12}
  sources:
    # Minutes are only enough to learn seasons from data that is full of them.
    - {synthetic: trend_season, weight: 0.6}
    - {synthetic: mixed, weight: 0.25}
    - {package: m1, weight: 0.15, mixup: 0.5, allow_benchmark: true}
train:
  steps: 2150
  batch_tokens: 4096
  checkpoint_every: 1000

# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
base: pretrain-cpu
model: {feed_forward: null, blocks: null}
data:
  context: 512
  min_context: 40
  horizon: 48
  max_group: 6
  kinds: {univariate: 0.7, cross_learning: 0.02, multivariate: 0.02, covariate: 0.26}
  # Small groups with long known futures teach a model to read each covariate's effect from the history.
  first_stage:
    share: 0.35
    plain_loss: false
    min_context: 40
    context: 160
    min_horizon: 48
    horizon: 48
    kinds: {univariate: 0.35, covariate: 0.65}
  sources:
    - {synthetic: mixed, weight: 0.6}
    # Minutes are only enough to learn seasons from data that is full of them.
    - {synthetic: trend_season, weight: 0.28}
    - {package: m1, weight: 0.12, mixup: 0.5, allow_benchmark: true}
train:
  steps: 1600
  checkpoint_every: 1000

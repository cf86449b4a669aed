# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
base: pretrain-cpu
model: {feed_forward: null, blocks: null}
data:
  context: 512
  min_context: 40
  horizon: 72
  max_group: 6
  kinds: {univariate: 0.7, cross_learning: 0.02, multivariate: 0.02, covariate: 0.26}
  # Minutes are too few for long seasons, so this stage is spent on covariates.
  first_stage:
    share: 0.33
    min_context: 64
    context: 160
    kinds: {univariate: 0.3, covariate: 0.7}
  sources:
    - {synthetic: mixed, weight: 0.6}
    # Minutes are only enough to learn seasons from data that is full of them.
    - {synthetic: trend_season, weight: 0.24}
    - {package: m1, weight: 0.12, mixup: 0.5, allow_benchmark: true}
    - {synthetic: drills, weight: 0.04, first_weight: 1.2}
train:
  steps: 2000
  batch_tokens: 3072
  checkpoint_every: 1000

# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
  # A day of hours, or two years of months: seasons that line up with patches are learned far sooner.
  patch_size: 24
data:
  context: 768
  min_context: 40
  min_horizon: 24
  horizon: 72
  first_stage: {share: 0.4, context: 240, horizon: 48}
  kinds: {univariate: 0.65, cross_learning: 0.02, multivariate: 0.03, covariate: 0.3}
  sources:
    - {synthetic: mixed, weight: 0.92}
    - {package: m1, weight: 0.08, mixup: 0.5, allow_benchmark: true}
train:
  steps: 1700
  batch_tokens: 4096
  checkpoint_every: 1000

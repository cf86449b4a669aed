# The 28M model, cut from amazon/chronos-2 and taught by it, in about two hours on two CPU cores.
run:
  score_on: m3_monthly
model:
  size: small
  pruned: true
data:
  context: 1024
  min_context: 32
  min_horizon: 32
  horizon: 176
  kinds: {univariate: 0.5, cross_learning: 0.05, multivariate: 0.05, covariate: 0.4}
  sources:
    - {synthetic: mixed, weight: 0.95}
    - {package: m1, weight: 0.05, mixup: 0.5, allow_benchmark: true}
train:
  teacher: amazon/chronos-2
  steps: 1500
  batch_tokens: 4096
  checkpoint_every: 200

# A 2M model from scratch, in under an hour on two CPU cores, with no network.
base: quickstart
model: {width: 160, feed_forward: 448, blocks: 6}
data:
  context: 1344
  min_context: 32
  horizon: 168
  max_group: 8
  kinds: {univariate: 0.57, cross_learning: 0.02, multivariate: 0.04, covariate: 0.37}
  first_stage: {share: 0.12, context: 240}
  sources:
    - {synthetic: mixed, weight: 0.98}
    - {package: m1, weight: 0.02, mixup: 0.7, allow_benchmark: true}
train:
  steps: 8000
  batch_tokens: 6144

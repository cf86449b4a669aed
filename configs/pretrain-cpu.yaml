# A 2M model from scratch, in about an hour on two CPU cores, with no network.
base: quickstart
model: {width: 160, feed_forward: 448, blocks: 6, heads: 5}
data:
  context: 1536
  horizon: 168
  first_stage: {share: 0.6, context: 480, horizon: 72}
  kinds: {univariate: 0.5, cross_learning: 0.04, multivariate: 0.06, covariate: 0.4}
  sources:
    - {synthetic: mixed, weight: 0.97}
    - {package: m1, weight: 0.03, mixup: 0.5, allow_benchmark: true}
train:
  steps: 7500
  batch_tokens: 6144

# The recipe of `mini`: a small model from scratch on generated series, in an hour on two CPU cores, with no network.
base: quickstart
model: {feed_forward: 384, blocks: 6}
data:
  context: 2048
  min_context: 32
  horizon: 288
  max_group: 8
  kinds: {univariate: 0.57, cross_learning: 0.03, multivariate: 0.06, covariate: 0.34}
  first_stage:
    share: 0.11
    min_context: 160
    context: 1000
    horizon: 120
    kinds: {univariate: 0.55, covariate: 0.45}
  sources:
    - {synthetic: mixed, weight: 0.92, first_weight: 0}
    - {synthetic: drills, weight: 0.08}
train:
  steps: 6800
  batch_tokens: 4096
  decay_share: 0.8
  checkpoint_every: 400

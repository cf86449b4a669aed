# The 28M model from scratch on generated series alone, with no network. Sized by estimate for 20 minutes on one H100.
run:
  score_on: m3_monthly
model:
  size: small
data:
  context: 2048
  horizon: 192
  min_horizon: 32
  first_stage: {share: 0.4, context: 512, horizon: 96}
  kinds: {univariate: 0.4, cross_learning: 0.08, multivariate: 0.12, covariate: 0.4}
  sources:
    - {synthetic: mixed}
train:
  steps: 25000
  batch_tokens: 32768
  lr: 0.0015
  warmup_steps: 300
  checkpoint_every: 2000

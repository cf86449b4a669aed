# A tiny model from scratch, in a few minutes on two CPU cores, with no network.
run:
  score_on: m3_monthly
model:
  size: tiny
data:
  context: 512
  horizon: 64
  sources:
    - {synthetic: mixed, weight: 0.95}
    - {package: m1, weight: 0.05, allow_benchmark: true}
train:
  steps: 2000
  batch_tokens: 4096
  checkpoint_every: 1000

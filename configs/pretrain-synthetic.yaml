# The 28M model from scratch on generated series alone, with no network. Sized by estimate for 20 minutes on one H100.
base: pretrain-cpu
model: {size: small, feed_forward: null, blocks: null}
data:
  max_group: 12
  kinds: {univariate: 0.45, cross_learning: 0.07, multivariate: 0.08, covariate: 0.4}
  first_stage: {share: 0.06}
  sources:
    - {synthetic: mixed, weight: 0.79, first_weight: 0}
    - {synthetic: mixed, decoys: true, weight: 0.09, first_weight: 0}
    - {synthetic: drills, weight: 0.05, first_weight: 0.8}
    - {synthetic: drills, periods: [3, 400], weight: 0.07, first_weight: 0.2}
train:
  steps: 25000
  batch_tokens: 32768
  warmup_steps: 300
  checkpoint_every: 2000

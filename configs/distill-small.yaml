# A 28M model, cut from amazon/chronos-2 and taught by it, in about 40 minutes on two CPU cores with bf16.
run:
  score_on: m3_monthly
# Narrower than `small` and twice as deep: cutting out blocks costs far more than cutting width.
model: {width: 384, feed_forward: 1344, blocks: 12, heads: 6, pruned: true}
data:
  context: 2048
  min_context: 32
  min_horizon: 8
  horizon: 176
  max_group: 8
  kinds: {univariate: 0.47, cross_learning: 0.03, multivariate: 0.08, covariate: 0.42}
  sources:
    - {synthetic: mixed, weight: 0.83}
    # A student keeps only the skills that it is asked for.
    - {synthetic: mixed, decoys: true, weight: 0.05}
    - {synthetic: drills, periods: [3, 400], weight: 0.06}
    - {package: m1, weight: 0.06, mixup: 0.3, allow_benchmark: true}
train:
  teacher: amazon/chronos-2
  teacher_share: 1
  relative_loss: true
  steps: 640
  batch_tokens: 4096
  warmup_steps: 10
  decay_share: 0.9
  weight_decay: 0
  checkpoint_every: 150
  validate_every: 150
  validation_tokens: 8192

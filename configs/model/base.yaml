# 120M parameters: the shape of amazon/chronos-2.
width: 768
feed_forward: 3072
blocks: 12
heads: 12
head_dim: 64

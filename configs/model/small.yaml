# 28M parameters.
width: 512
feed_forward: 2048
blocks: 6
heads: 8
head_dim: 64

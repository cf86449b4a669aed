# 0.9M parameters: learns in minutes on a CPU.
width: 128
feed_forward: 384
blocks: 3
heads: 4
head_dim: 32

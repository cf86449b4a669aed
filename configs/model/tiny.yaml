# 1M parameters: learns in minutes on a CPU.
width: 128
feed_forward: 256
blocks: 4
heads: 4
head_dim: 32

# A W&B sweep over the quickstart's rate and weight decay. Each trial gets a folder inside runs/sweep.
name: quickstart
project: chronoforge
method: grid
metric: {name: val/loss, goal: minimize}
parameters:
  train.lr: {values: [0.001, 0.003, 0.01]}
  train.weight_decay: {values: [0, 0.05]}
command: [chronoforge, train, quickstart, run.dir=runs/sweep, train.steps=400, "${args}"]

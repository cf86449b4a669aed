"""Training runs. Only this package imports Lightning, DeepSpeed and wandb."""

"""`Chronos2Module`, `Chronos2DataModule` and their client. Only this package imports Lightning, DeepSpeed and wandb."""

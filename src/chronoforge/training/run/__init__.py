"""`chronoforge train`: a Trainer around the module, and the folder that it fills."""

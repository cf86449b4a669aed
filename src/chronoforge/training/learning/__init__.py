"""What the module and the data module are made of."""

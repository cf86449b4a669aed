"""Ranks: starting them, here or on Slurm, and spreading a run over them."""

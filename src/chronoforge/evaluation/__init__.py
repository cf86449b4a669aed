"""Scoring models against actuals and baselines."""

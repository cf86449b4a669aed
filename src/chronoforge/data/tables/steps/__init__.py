"""Which times are steps, and where each series begins and ends."""

"""Seeded, vectorised generators of series and of groups of all four kinds."""

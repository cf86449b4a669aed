"""Series from tables, corpora and generators, and the windows that are drawn from them."""

"""Tables in, quantiles out."""

"""From cells to rows: which series, what time, what values."""

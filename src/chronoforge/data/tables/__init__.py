"""Long tables. `reading` takes one through each stage in turn.

1. `opening`: files become named columns of cells.
2. `parsing`: cells become sorted rows of series, time and values.
3. `steps`: what is decided for the whole table, such as its today, frequencies and calendars.
4. `table`, `absent`, `future` and `resample`: each series is laid out on its steps.
"""

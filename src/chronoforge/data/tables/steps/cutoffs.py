"""Where to cut series, to score on what follows: at common dates if they are one shop's, else each near its own end."""

import numpy as np

from chronoforge.data.tables.steps.timeline import Timeline

NEARLY_ALL, STANDS_OUT = 0.9, 3


def common_end(ends: np.ndarray, recent: int) -> int | None:
    """The end that series share, or None for a collection whose ends are unrelated, such as a competition's.

    All are counted in steps, and a series that ends within `recent` of the last one is only a little late.
    """
    times, counts = np.unique(ends, return_counts=True)
    # Where most items come and go, those that are on sale today still make the largest group by far.
    current = 2 * counts[-1] >= len(ends) or counts[-1] >= STANDS_OUT * counts[:-1].max()
    if current or np.mean(ends > times[-1] - recent) >= NEARLY_ALL:
        return int(times[-1])
    return int(times[counts.argmax()]) if 2 * counts.max() > len(ends) else None


def reference_ends(timeline: Timeline, lengths: np.ndarray, recent: int) -> tuple[np.ndarray, np.ndarray]:
    """For each series: the series on whose steps its cuts are counted, and the step that they are counted back from.

    Series of one frequency are compared, whatever their closed times. One of length 0 has no say.
    """
    references, ends = timeline.series, lengths.copy()
    last = timeline.ticks(timeline.series, lengths - 1)
    frequencies = np.unique(timeline.each(lambda grid: grid.frequency), axis=0, return_inverse=True)[1].ravel()
    for frequency in np.unique(frequencies[lengths > 0]):
        members = np.flatnonzero(frequencies == frequency)
        voters = members[lengths[members] > 0]
        reference = voters[timeline.grid[voters] == np.bincount(timeline.grid[voters]).argmax()][0]
        end = common_end(timeline.steps_before(np.full(len(voters), reference), last[voters] + 1), recent)
        if end is not None:
            references[members], ends[members] = reference, end
    return references, ends

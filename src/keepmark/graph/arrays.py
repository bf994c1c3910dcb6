"""Array types, and the one trick that turns loops over ranges into array operations."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, joined into one array."""
    ends = np.cumsum(counts, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    indices: Ints = np.repeat(starts.astype(np.int64) - (ends - counts), counts)
    indices += np.arange(total)
    return indices


def starts_of(counts: Ints) -> Ints:
    """Where each run begins when runs of these lengths are joined, and lastly where they end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def occurrences(values: Ints, others: Ints) -> Ints:
    """How often each value occurs. For large arrays of scattered numbers, this is far faster than `isin`."""
    ordered, order = np.sort(others, kind="stable"), np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.searchsorted(ordered, values[order], "right") - np.searchsorted(ordered, values[order])
    return counts


def among(values: Ints, others: Ints) -> Mask:
    return occurrences(values, others) > 0

"""numpy arrays as a record's columns."""

import numpy as np
from numpy.typing import ArrayLike

from keepmark.record.schema import Column

NARROWEST_FIRST = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.uint32, np.int64, np.uint64)


def column(values: ArrayLike) -> Column:
    """The values in the narrowest type that holds them."""
    array = np.asarray(values)
    low, high = int(array.min(initial=0)), int(array.max(initial=0))
    chosen = next(each for each in NARROWEST_FIRST if np.iinfo(each).min <= low <= high <= np.iinfo(each).max)
    return np.ascontiguousarray(array, chosen).data

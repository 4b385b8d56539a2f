"""Compiled functions, and the array plumbing that they share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


@kernel
def doubled(table: Array) -> Array:
    """The same rows with as much room again, for output whose size is not known ahead."""
    bigger = np.empty((2 * table.shape[0], table.shape[1]), table.dtype)
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            bigger[row, column] = table[row, column]
    return bigger


def offsets_of(owner: Array, owners: int) -> Array:
    """Where each owner's run begins in a sorted array of owners, and where the last one ends."""
    return owner.searchsorted(np.arange(owners + 1))


def owners_of(offsets: Array) -> Array:
    return np.arange(len(offsets) - 1).repeat(offsets[1:] - offsets[:-1])


def sample(count: int, most: int, rng: np.random.Generator) -> Array:
    """At most `most` of the indices below `count`, in order."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))

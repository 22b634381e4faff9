"""Arithmetic on amounts of resources, and on columns of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from makeway_daemon.core.settings import Vector

Array = NDArray[Any]
Items = Iterable[tuple[str, int]]


def add(total: Vector, items: Items, times: int = 1) -> Vector:
    """Adds in place. A zero is dropped, so that an empty vector is falsy."""
    for name, amount in items:
        if result := total.get(name, 0) + amount * times:
            total[name] = result
        else:
            total.pop(name, None)
    return total


def grown(column: Array, size: int) -> Array:
    result = np.zeros(size, column.dtype)
    result[: len(column)] = column
    return result


def lowest(keys: Array, count: int) -> Array:
    """The positions of the `count` lowest keys, in order. Ties go to the earlier position."""
    if len(keys) <= max(count, 256):
        return np.argsort(keys, kind="stable")[:count]
    bar = np.partition(keys, count - 1)[count - 1]
    below = np.flatnonzero(keys < bar)
    level = np.flatnonzero(keys == bar)[: count - len(below)]
    return np.concatenate((below[np.argsort(keys[below], kind="stable")], level))


def ascending(positions: Array, keys: Array) -> Iterator[int]:
    """`positions` in the order of their keys, sorting only as far as the reader goes."""
    done, count = 0, 32
    while done < len(keys):
        yield from positions[lowest(keys, count)[done:]].tolist()
        done, count = count, count * 8

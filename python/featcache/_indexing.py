"""`feature[index]`, as for an array."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from featcache import errors
from featcache._array import Array
from featcache._masks import chosen_ids
from featcache._torch_exchange import is_tensor


def _flat_ids(index: Any, num_rows: int | None) -> tuple[Any, tuple[int, ...]]:
    """The ids in one dimension, and the shape that they had."""
    if isinstance(index, slice) or index is Ellipsis:
        if num_rows is None:
            raise errors.ValueError("a KvFeature has no row count; give keys")
        index = np.arange(*(index if isinstance(index, slice) else slice(None)).indices(num_rows))
    ids = chosen_ids(index, num_rows)
    if is_tensor(ids):
        ids = ids if ids.is_floating_point() or ids.element_size() == 8 else ids.long()
    else:
        ids = np.asarray(ids)
        if ids.size > 0 and ids.dtype.kind not in "iu":
            raise errors.IndexError(f"rows are chosen by integers, a slice or a mask, not by {ids.dtype}")
        ids = ids if ids.dtype == np.uint64 and num_rows is None else ids.astype(np.int64)
    if num_rows is not None:  # A key may be negative, but an id then counts from the end.
        ids = ids + num_rows * ((ids < 0) & (ids >= -num_rows))
    return ids.reshape(-1), tuple(ids.shape)


def rows_at(index: Any, num_rows: int | None, read: Callable[[Any], Any]) -> Any:
    """The first entry of a tuple chooses rows. The others may only be integers and slices, which apply to each row."""
    first, *within = index if isinstance(index, tuple) and index else (index,)
    for part in within:
        if not isinstance(part, slice) and part is not Ellipsis and part is not None:
            operator.index(part)
    ids, shape = _flat_ids(first, num_rows)
    rows = read(ids)
    if len(shape) == 1 and not within:
        return rows
    rows = rows.numpy() if isinstance(rows, Array) else rows
    kept = [Ellipsis] if first is Ellipsis else [slice(None)] * len(shape)
    return rows.reshape((*shape, *rows.shape[1:]))[(*kept, *within)]

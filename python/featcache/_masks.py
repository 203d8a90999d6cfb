"""Telling a list of ids from a mask."""

from typing import Any

import numpy as np

from featcache import errors
from featcache._torch_exchange import is_tensor


def _dtype_of(values: Any) -> str:
    return str(getattr(values, "dtype", "")).removeprefix("torch.")


def refuse_mask_of_bytes(ids: Any, count: int | None) -> None:
    """Published splits store masks as bytes of 0 and 1. Taken for ids, they would name the first two rows."""
    if getattr(getattr(ids, "dtype", None), "itemsize", 0) != 1 or _dtype_of(ids) not in ("uint8", "int8"):
        return
    if tuple(ids.shape) in ((count,), (count, 1), (1, count)) and count and ids.min() >= 0 and ids.max() <= 1:
        raise errors.ValueError(
            f"these {count} bytes of 0 and 1 may be a mask or a list of ids; for a mask give the places of its ones, "
            "as nonzero() does, and for ids convert them to int64"
        )


def chosen_ids(ids_or_mask: Any, count: int | None) -> Any:
    """The ids as they are, or those that a mask of booleans chooses among `count`."""
    values: Any = np.asarray(ids_or_mask) if isinstance(ids_or_mask, list | tuple) else ids_or_mask
    refuse_mask_of_bytes(values, count)
    if _dtype_of(values) != "bool":
        return ids_or_mask
    if tuple(values.shape) != (count,):
        raise errors.IndexError(f"the mask has the shape {tuple(values.shape)}, but there are {count} rows")
    return values.nonzero().view(-1) if is_tensor(values) else np.flatnonzero(values)

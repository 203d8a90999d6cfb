"""What a `state_dict` holds of a table.

For a table in memory that is its rows. For any other it is int64: a version, a digest of some rows, the number of
updates that its folder has stored, and the ids of those rows, called *witnesses*. The number tells whether any row has
changed since, and the digest whether it is the same table. Version 1 lacks the number, and there is no version 2.
"""

import hashlib
import warnings

import torch
from torch import Tensor

from featcache import errors
from featcache._features import Feature, is_in_memory
from featcache.torch._tensors import as_tensor

_VERSION = 3
#: By version.
_NUMBERS_BEFORE_WITNESSES = {1: 2, _VERSION: 3}


def _digest(feature: Feature, ids: Tensor) -> int:
    rows = feature.read(ids).cpu().view(-1).view(torch.uint8).numpy()
    return int.from_bytes(hashlib.sha256(rows).digest()[:8], "little", signed=True)


def saved_rows(feature: Feature, witnesses: Tensor) -> Tensor:
    """It flushes the table."""
    feature.flush()
    if is_in_memory(feature):
        return as_tensor(feature.read())
    numbers = [_VERSION, _digest(feature, witnesses), feature._table.stored_updates()]
    return torch.cat([torch.tensor(numbers, device="cpu"), witnesses.cpu()])


def restore_rows(feature: Feature, saved: Tensor) -> Tensor | None:
    """Writes the rows back, or else warns if the table is not as it was, and returns the witnesses."""
    if saved.is_floating_point():
        feature.update(None, saved)
        return None
    if is_in_memory(feature):
        raise errors.ValueError("the checkpoint has no rows, as its table was on the disk; open that table instead")
    if (version := int(saved[0])) not in _NUMBERS_BEFORE_WITNESSES:
        raise errors.ValueError(f"the checkpoint is of version {version}; it needs a newer featcache")
    witnesses = saved[_NUMBERS_BEFORE_WITNESSES[version] :].clone()
    has_other_updates = version > 1 and feature._table.stored_updates() != saved[2]
    if has_other_updates or _digest(feature, witnesses) != saved[1]:
        warnings.warn(
            f"the table in {feature._table.folder} is not as it was at the checkpoint, which holds none of its rows "
            "and so undoes no later step: it has been updated or compacted since, or is another one",
            stacklevel=2,
        )
    return witnesses

"""What a `state_dict` holds of a table.

For a table in memory that is its rows. For any other it is int64, and starts with a version.

Version 4 is for a table that was saved in a folder of checkpoints. It has only the number that names the checkpoint
there, which is the time of the saving in nanoseconds.

Version 3 holds no rows. It has a digest of some rows, the number of updates that the table's folder has stored, and the
ids of those rows, called *witnesses*. The number tells whether any row has changed since, and the digest whether it is
the same table. Version 1 lacks the number, and there is no version 2.
"""

import hashlib
import pathlib
import time
import warnings

import torch
from torch import Tensor

from featcache import errors
from featcache._caches import feature_around
from featcache._checkpoints import restore_checkpoint, save_checkpoint
from featcache._features import Feature, is_in_memory, native_feature
from featcache.torch._tensors import as_tensor

_WITHOUT_ROWS = 3
_IN_A_FOLDER = 4
#: See _sharded_checkpoints.py.
SHARDS_IN_A_FOLDER = 5
SHARDS_WITHOUT_ROWS = 6
#: By version.
_NUMBERS_BEFORE_WITNESSES = {1: 2, _WITHOUT_ROWS: 3}


def _digest(feature: Feature, ids: Tensor) -> int:
    rows = feature.read(ids).cpu().view(-1).view(torch.uint8).numpy()
    return int.from_bytes(hashlib.sha256(rows).digest()[:8], "little", signed=True)


def on_host(feature: Feature) -> Feature:
    """For reading a whole table, which a GpuCache would deliver to a device that has no room for it."""
    return feature_around(native_feature(feature).without_device_caches)


def require_on_disk(feature: Feature) -> None:
    """For a checkpoint that holds no rows."""
    if is_in_memory(feature):
        raise errors.ValueError("the checkpoint has no rows, as its table was on the disk; open that table instead")


def required_folder(checkpoints: pathlib.Path | None) -> pathlib.Path:
    if checkpoints is None:
        raise errors.ValueError("the checkpoint's rows are in a folder; name it to the embedding, as checkpoints=")
    return checkpoints


def saved_rows(feature: Feature, witnesses: Tensor, checkpoints: pathlib.Path | None) -> Tensor:
    """It flushes the table."""
    feature.flush()
    if is_in_memory(feature):
        return as_tensor(on_host(feature).read())
    if checkpoints is not None and not feature._table.read_only_reason:
        name = time.time_ns()
        save_checkpoint(feature, checkpoints / str(name))
        return torch.tensor([_IN_A_FOLDER, name], device="cpu")
    numbers = [_WITHOUT_ROWS, _digest(feature, witnesses), feature._table.stored_updates()]
    return torch.cat([torch.tensor(numbers, device="cpu"), witnesses.cpu()])


def restore_rows(feature: Feature, saved: Tensor, checkpoints: pathlib.Path | None) -> Tensor | None:
    """Brings the rows back, or else warns if the table is not as it was, and returns the witnesses."""
    if saved.is_floating_point():
        feature.update(None, saved)
        return None
    require_on_disk(feature)
    if (version := int(saved[0])) == _IN_A_FOLDER:
        restore_checkpoint(feature, required_folder(checkpoints) / str(int(saved[1])))
        return None
    if version not in _NUMBERS_BEFORE_WITNESSES:
        cure = "it is of a sharded table" if version in (SHARDS_IN_A_FOLDER, SHARDS_WITHOUT_ROWS) else None
        raise errors.ValueError(f"the checkpoint is of version {version}; {cure or 'it needs a newer featcache'}")
    witnesses = saved[_NUMBERS_BEFORE_WITNESSES[version] :].clone()
    has_other_updates = version > 1 and feature._table.stored_updates() != saved[2]
    if has_other_updates or _digest(feature, witnesses) != saved[1]:
        warnings.warn(
            f"the table in {feature._table.folder} is not as it was at the checkpoint, which holds none of its rows "
            "and so undoes no later step: it has been updated or compacted since, or is another one",
            stacklevel=2,
        )
    return witnesses

"""What a `state_dict` holds of a sharded table, or of its optimiser's state. It is the same on every rank.

For shards in memory that is the rows of the whole table. For any others it is int64: a version, which follows on from
those in _checkpoints.py, and the number of ranks.

Version 5 then has the number that names the checkpoint, of which each rank has a *part* in the folder of checkpoints.
Version 6 is for a table without such a folder. It has, for each rank, the number of updates that it has stored.

A checkpoint is committed in two phases. Each rank saves its part under `.pending/`, where pruning does not count it,
and moves it up only once all have saved. So if any rank has a part in its place, every rank has that part somewhere.
"""

import pathlib
import shutil
import time
import warnings

import numpy as np
import torch
from torch import Tensor

from featcache import errors
from featcache._checkpoints import restore_checkpoint, save_checkpoint
from featcache._features import Feature, is_in_memory
from featcache.torch._checkpoints import (
    SHARDS_IN_A_FOLDER,
    SHARDS_WITHOUT_ROWS,
    on_host,
    require_on_disk,
    required_folder,
)
from featcache.torch._ownership import sync_folder
from featcache.torch._sharded_table import ShardedTable

_PENDING = ".pending"


def _part(table: ShardedTable, name: int | str) -> str:
    return f"{name}-rank-{table.rank}-of-{table.world_size}"


def _move_into_place(pending: pathlib.Path) -> None:
    folder = pending.parent.parent
    pending.rename(folder / pending.name)
    sync_folder(folder)


def settle_pending(table: ShardedTable, folder: pathlib.Path) -> None:
    """Completes the checkpoints that were cut short after all ranks had saved, and deletes the others. Collective."""
    ranks = table._ranks

    def own_pending() -> list[str]:
        return [path.name.split("-")[0] for path in (folder / _PENDING).glob(_part(table, "[0-9]*") + "*")]

    pending = sorted({name for names in ranks.share(ranks.on_all(own_pending)) for name in names})
    if not pending:
        return
    placed = ranks.share(ranks.on_all(lambda: [name for name in pending if (folder / _part(table, name)).exists()]))

    def settle() -> None:
        for name in pending:
            own = folder / _PENDING / _part(table, name)
            if own.exists() and any(name in names for names in placed):
                _move_into_place(own)
            # A part that was not finished has a longer name.
            for left in [*own.parent.glob(own.name), *own.parent.glob(f"{own.name}.*")]:
                shutil.rmtree(left)

    ranks.on_all(settle)


def _save_parts(table: ShardedTable, feature: Feature, folder: pathlib.Path) -> int:
    ranks = table._ranks
    name: int = ranks.share(time.time_ns())[0]
    pending = folder / _PENDING / _part(table, name)
    try:
        ranks.on_all(lambda: save_checkpoint(feature, pending))
        ranks.on_all(lambda: _move_into_place(pending))
    except Exception:
        if not ranks.is_lost:
            settle_pending(table, folder)
        raise
    return name


def saved_shards(table: ShardedTable, feature: Feature, checkpoints: pathlib.Path | None) -> Tensor:
    """Collective. The feature is the table's local one, or another with the same ids. It is flushed."""
    ranks = table._ranks
    ranks.on_all(feature.flush)
    if any(ranks.share(is_in_memory(feature))):
        if table.num_rows is None:
            raise errors.ValueError("sharded keys have no row count, so their state cannot be saved from memory")
        read = on_host(feature).read
        parts = torch.split(torch.arange(table.num_rows, device="cpu"), 1 << 20)
        return torch.cat([table._read(ids, read, feature).cpu() for ids in parts])
    if all(ranks.share(checkpoints is not None and not feature._table.read_only_reason)):
        assert checkpoints is not None
        numbers = [SHARDS_IN_A_FOLDER, table.world_size, _save_parts(table, feature, checkpoints)]
    else:
        numbers = [SHARDS_WITHOUT_ROWS, table.world_size, *ranks.share(ranks.on_all(feature._table.stored_updates))]
    return torch.tensor(numbers, device="cpu")


def _restore_own_rows(table: ShardedTable, feature: Feature, rows: Tensor) -> None:
    if len(rows) != table.num_rows:
        raise errors.ValueError(f"the checkpoint has {len(rows)} rows, but the table has {table.num_rows}")
    ownership = table._ownership
    own = np.flatnonzero(ownership.owners(np.arange(len(rows))) == table.rank)
    feature.update(torch.from_numpy(ownership.local_ids(own)), rows[torch.from_numpy(own)])


def _checked_numbers(table: ShardedTable, feature: Feature, saved: Tensor, folder: pathlib.Path | None) -> list[int]:
    numbers: list[int] = saved.tolist()
    require_on_disk(feature)
    if numbers[0] not in (SHARDS_IN_A_FOLDER, SHARDS_WITHOUT_ROWS):
        cure = (
            "it is of a table that was not sharded" if numbers[0] < SHARDS_IN_A_FOLDER else "it needs a newer featcache"
        )
        raise errors.ValueError(f"the checkpoint is of version {numbers[0]}; {cure}")
    if numbers[1] != table.world_size:
        raise errors.ValueError(f"the checkpoint is of {numbers[1]} ranks, but the table has {table.world_size}")
    if numbers[0] == SHARDS_IN_A_FOLDER and not (part := required_folder(folder) / _part(table, numbers[2])).exists():
        raise errors.IoError(f"there is no checkpoint at {part}; it may have been pruned")
    return numbers


def restore_shards(table: ShardedTable, feature: Feature, saved: Tensor, checkpoints: pathlib.Path | None) -> None:
    """Collective. No rank is restored unless all have their parts."""
    ranks = table._ranks
    if all(ranks.share(saved.is_floating_point())):
        ranks.on_all(lambda: _restore_own_rows(table, feature, saved))
        return
    numbers = ranks.on_all(lambda: _checked_numbers(table, feature, saved, checkpoints))
    if any(theirs != numbers for theirs in ranks.share(numbers)):
        raise errors.ValueError("the ranks are loading different checkpoints; give all of them the same state_dict")
    if numbers[0] == SHARDS_IN_A_FOLDER:
        assert checkpoints is not None
        ranks.on_all(lambda: restore_checkpoint(feature, checkpoints / _part(table, numbers[2])))
    elif ranks.share(ranks.on_all(feature._table.stored_updates)) != numbers[2:]:
        warnings.warn(
            "the sharded table is not as it was at the checkpoint, which holds none of its rows and so undoes no later "
            "step: it has been updated or compacted since, or is another one",
            stacklevel=2,
        )

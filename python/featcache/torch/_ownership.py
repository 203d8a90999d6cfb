"""Which rank of a ShardedTable serves a row, and under which id its local feature has that row."""

import os
import pathlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from featcache import errors
from featcache._features import Feature

Ids: TypeAlias = NDArray[np.int64]
_MARK = "shard-"


@dataclass(frozen=True)
class Ownership(ABC):
    #: None for sparse keys.
    num_rows: int | None
    world_size: int

    @abstractmethod
    def owners(self, ids: Ids) -> Ids: ...

    def local_ids(self, ids: Ids) -> Ids:
        return ids

    @abstractmethod
    def check(self, feature: Feature, rank: int) -> None:
        """Raises unless the feature can be that rank's."""


class Interleaved(Ownership):
    """Each rank has only its own rows, as `featcache shard` writes them."""

    def owners(self, ids: Ids) -> Ids:
        return ids % self.world_size

    def local_ids(self, ids: Ids) -> Ids:
        return ids // self.world_size

    def check(self, feature: Feature, rank: int) -> None:
        assert self.num_rows is not None
        # Shards of one size could not be told apart later.
        file, own = str([*feature._table.files, ""][0]), f"shard-{rank}-of-{self.world_size}.npy"
        if re.fullmatch(r"shard-\d+-of-\d+\.npy", name := os.path.basename(file)) and name != own:
            raise errors.ValueError(f"rank {rank} has opened {file}, but its rows are in {own}")
        expected = len(range(rank, self.num_rows, self.world_size))
        if feature.num_rows not in (expected, None):
            raise errors.ValueError(
                f"of {self.num_rows} rows on {self.world_size} ranks, rank {rank} must have {expected}, but its "
                f"feature has {feature.num_rows}; or else give every rank the whole table"
            )


class Ranges(Ownership):
    """Each rank has the whole table, and serves one run of its rows. Together they then scan the file only once."""

    @property
    def _rows_each(self) -> int:
        assert self.num_rows is not None
        return max(-(-self.num_rows // self.world_size), 1)

    def owners(self, ids: Ids) -> Ids:
        return ids // self._rows_each

    def check(self, feature: Feature, rank: int) -> None:
        _claim_folder(feature, rank, self.world_size)


class Keys(Ownership):
    """Each rank has a KvFeature for the keys whose remainder, as unsigned numbers, is its own."""

    def owners(self, ids: Ids) -> Ids:
        return (ids.view(np.uint64) % np.uint64(self.world_size)).astype(np.int64)

    def check(self, feature: Feature, rank: int) -> None:
        if feature.num_rows is not None:
            raise errors.ValueError(f"another rank has a KvFeature, but rank {rank} has a table of rows")
        _claim_folder(feature, rank, self.world_size)


def sync_folder(folder: pathlib.Path) -> None:
    """Makes its entries survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _claim_folder(feature: Feature, rank: int, world_size: int) -> None:
    """A folder has the updates of only the rows that its rank served. In any other place it would serve rows as they
    were before training, so an empty file in it names its place. A folder without one has the updates of all rows."""
    if (folder := feature._table.folder) is None:
        return
    own = folder / f"{_MARK}v1-rank-{rank}-of-{world_size}"
    others = [mark for mark in folder.glob(f"{_MARK}*") if mark != own]
    if others and feature._table.stored_updates() > 0:
        raise errors.ValueError(
            f"{folder} is marked as {others[0].name}, but is opened by rank {rank} of {world_size}, which serves other "
            "rows; give each rank the folder that it had, and keep the number of ranks"
        )
    if feature._table.read_only_reason:
        return
    for mark in others:
        mark.unlink()
    if world_size > 1:
        own.touch()
        sync_folder(folder)


def ownership_of(num_rows: int | None, local_rows: list[int | None]) -> Ownership:
    """From what all ranks have, so that they choose alike."""
    world_size = len(local_rows)
    if num_rows is None and None in local_rows:
        return Keys(None, world_size)
    if num_rows is None and len(set(local_rows)) > 1:
        raise errors.ValueError(f"the ranks' features have {local_rows} rows; if they are shards, give num_rows")
    if all(rows == (local_rows[0] if num_rows is None else num_rows) for rows in local_rows):
        return Ranges(local_rows[0], world_size)
    return Interleaved(num_rows, world_size)

import math
import operator
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from featcache import _native, errors
from featcache._array import is_cuda
from featcache._exchange import ArrayLike, Call, Kind, present
from featcache._features import Feature, MemoryFeature, native_feature
from featcache.torch._ranks import Group, Ranks
from featcache.torch._tensors import id_tensor, torch_dtype


class ShardedTable:
    """A read-only table whose row i lies on rank i % world_size, at position i // world_size of its `local_feature`.

    It is no `Feature`: making it and reading it are collective, so all ranks of the group must do so in one order, from
    one thread each. What fails on one rank raises on all. A rank that is `timeout` seconds late gives a `RankError`.
    """

    def __init__(self, local_feature: Feature, num_rows: int, group: Group = None, *, timeout: float = 600) -> None:
        self._ranks = Ranks(group, timeout)
        self._local = local_feature
        self._requests = 0
        failure = None
        try:
            self._num_rows = operator.index(num_rows)
            self._check_shard()
        except Exception as error:
            failure = error
        with self._ranks.together():
            self._ranks.agree(0, failure)
            layouts = self._ranks.gather(f"{self.num_rows} rows of shape {self.row_shape} and dtype {self.dtype}")
            self._by_nccl = all(map(is_cuda, self._ranks.gather(self.device))) and self._ranks.has_nccl
        for rank, layout in enumerate(layouts):
            if layout != layouts[0]:
                raise errors.ValueError(f"the table has {layouts[0]} on rank 0, but {layout} on rank {rank}")

    def _check_shard(self) -> None:
        native_feature(self._local)
        if self.num_rows < 0:
            raise errors.ValueError(f"num_rows is {self.num_rows}, but must not be negative")
        # Shards of one size could not be told apart later.
        file, own = str([*self._local._table.files, ""][0]), f"shard-{self.rank}-of-{self.world_size}.npy"
        if re.fullmatch(r"shard-\d+-of-\d+\.npy", name := os.path.basename(file)) and name != own:
            raise errors.ValueError(f"rank {self.rank} has opened {file}, but its rows are in {own}")
        expected = len(range(self.rank, self.num_rows, self.world_size))
        if self._local.num_rows not in (expected, None):
            raise errors.ValueError(
                f"of {self.num_rows} rows on {self.world_size} ranks, rank {self.rank} must have {expected}, but its "
                f"feature has {self._local.num_rows}"
            )
        if not isinstance(getattr(torch, self.dtype, None), torch.dtype):
            raise errors.ValueError(f"torch has no dtype {self.dtype}")

    @property
    def num_rows(self) -> int:
        return self._num_rows

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._local.row_shape

    @property
    def dtype(self) -> str:
        return self._local.dtype

    @property
    def device(self) -> str:
        """Where results lie: on the local feature's GPU, or else "cpu"."""
        return self._local.device if is_cuda(self._local.device) else "cpu"

    @property
    def rank(self) -> int:
        return self._ranks.rank

    @property
    def world_size(self) -> int:
        return self._ranks.size

    def read(self, ids: ArrayLike) -> ArrayLike:
        """The rows of `ids` in that order. Each rank has ids of its own, which may repeat or be empty."""
        request = Request(self, lambda: ids)
        request.send(lambda: self._local.read_async(request.asked).on())
        rows = request.receive()
        call = Call(None, ids, device=self.device)
        return rows if call.kind == Kind.TORCH else call.result(call.array(rows))

    def __getstate__(self) -> Any:
        raise TypeError("a ShardedTable cannot be pickled or copied; only the ranks themselves can read it")


class Request:
    """One read, in steps between which a rank can do other work. Making it and `send` are collective."""

    def __init__(self, table: ShardedTable, ids: Callable[[], ArrayLike]) -> None:
        """Tells the owners which of their rows are wanted."""
        self._table, self._ranks = table, table._ranks
        table._requests += 1
        self._number = table._requests
        self._counts: list[int] = []
        failure = None
        try:
            positions = self._route(ids())
        except Exception as error:
            failure = error
        with self._ranks.together():
            self._asked_counts = self._ranks.agree(2 * self._number, failure, self._counts)
            #: The positions in the local feature that the ranks want of this one.
            self.asked = positions.new_empty(sum(self._asked_counts))
            self._ranks.exchange(positions, self._counts, self.asked, self._asked_counts)()
        self._wait: Callable[[], None] | None = None

    def _route(self, given: ArrayLike) -> Tensor:
        """The distinct positions that are wanted, owner by owner."""
        tensor, table = id_tensor(given, self._table.num_rows), self._table
        if tensor.dim() != 1:
            raise errors.ValueError(f"ids must have one dimension, not the shape {tuple(tensor.shape)}")
        ids: NDArray[np.int64] = tensor.cpu().numpy().astype(np.int64)
        if (outside := ids[(ids < 0) | (ids >= table.num_rows)]).size > 0:
            raise errors.IndexError(f"id {outside[0]} is out of range: there are {table.num_rows} rows")
        most = max(-(-table.num_rows // table.world_size), 1)
        positions, owners = np.divmod(ids, table.world_size)
        wanted, self._places = np.unique(owners * most + positions, return_inverse=True)
        owners, positions = np.divmod(wanted, most)
        self._counts = np.bincount(owners, minlength=table.world_size).tolist()
        return torch.from_numpy(positions.astype(np.int32 if most <= 2**31 else np.int64))

    def send(self, asked_rows: Callable[[], Tensor]) -> None:
        """Gets the rows of `asked`, and starts their exchange."""
        failure = None
        try:
            sent = self._as_bytes(asked_rows())
            self._received = self._empty_rows(sum(self._counts))
            received = self._as_bytes(self._received)
        except Exception as error:
            failure = error
        with self._ranks.together():
            self._ranks.agree(2 * self._number + 1, failure)
            self._wait = self._ranks.exchange(sent, self._asked_counts, received, self._counts)

    def receive(self) -> Tensor:
        """After `send`: the rows of the ids."""
        assert self._wait is not None
        self._wait()
        places = torch.from_numpy(self._places)
        if is_cuda(self._table.device):
            return self._received.to(self._table.device)[places]
        rows: Tensor = MemoryFeature(self._received).read(places)
        return rows

    def _empty_rows(self, count: int) -> Tensor:
        table = self._table
        shape = (count, *table.row_shape)
        if table._by_nccl:
            return torch.empty(shape, dtype=torch_dtype(table.dtype), device=table.device)
        # From the pool, as fresh pages would cost more than the copy into them.
        rows: Tensor = present(_native.Array.empty(shape, table.dtype), Kind.TORCH, _native.Ready())
        return rows

    def _as_bytes(self, rows: Tensor) -> Tensor:
        """As they travel. No backend takes every dtype."""
        rows = rows if self._table._by_nccl else rows.cpu()
        width = math.prod(self._table.row_shape) * rows.element_size()
        flat = rows.view(-1).view(torch.uint8) if rows.numel() > 0 else rows.new_empty(0, dtype=torch.uint8)
        return flat.view(len(rows), width)

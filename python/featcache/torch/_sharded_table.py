import hashlib
import math
import operator
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from featcache import _native, errors
from featcache._array import is_cuda
from featcache._exchange import ArrayLike, Call, Kind, present
from featcache._features import Feature, MemoryFeature, native_feature
from featcache.torch._ownership import Ids, ownership_of
from featcache.torch._ranks import Group, Ranks
from featcache.torch._tensors import id_tensor, torch_dtype


class ShardedTable:
    """A table of which each rank serves, and caches, a part. What the ranks give as `local_feature` says which:

    - The whole table: rank r serves the r-th of `world_size` equal ranges of its rows.
    - A shard from `featcache shard`, with the `num_rows` of the whole: row i is row i // world_size of rank
      i % world_size.
    - A `KvFeature`, without `num_rows`: key k lies on rank k % world_size.

    It is no `Feature`: making it and reading it are collective, so all ranks of the group must do so in one order, from
    one thread each. What fails on one rank raises on all. A rank that is `timeout` seconds late gives a `RankError`.
    An `Embedding` over it trains it.
    """

    def __init__(
        self, local_feature: Feature, num_rows: int | None = None, group: Group = None, *, timeout: float = 600
    ) -> None:
        self._ranks = ranks = Ranks(group, timeout)
        self._local = local_feature
        given = ranks.on_all(lambda: self._checked_arguments(num_rows))
        counts = ranks.share([given, local_feature.num_rows])
        for rank, (theirs, _) in enumerate(counts):
            if theirs != counts[0][0]:
                raise errors.ValueError(f"the table has {counts[0][0]} rows on rank 0, but {theirs} on rank {rank}")
        self._ownership = ownership_of(given, [rows for _, rows in counts])
        ranks.on_all(lambda: self._ownership.check(local_feature, self.rank))
        layouts = ranks.share(f"rows of shape {self.row_shape} and dtype {self.dtype}")
        for rank, layout in enumerate(layouts):
            if layout != layouts[0]:
                raise errors.ValueError(f"the table has {layouts[0]} on rank 0, but {layout} on rank {rank}")
        if given is None and len(set(ranks.share(ranks.on_all(self._fingerprint)))) > 1:
            raise errors.ValueError("the ranks' features have different rows; if they are shards, give num_rows")
        self._by_nccl = all(map(is_cuda, ranks.share(self.device))) and ranks.has_nccl

    def _checked_arguments(self, num_rows: int | None) -> int | None:
        native_feature(self._local)
        if not isinstance(getattr(torch, self.dtype, None), torch.dtype):
            raise errors.ValueError(f"torch has no dtype {self.dtype}")
        if num_rows is None:
            file = str([*self._local._table.files, ""][0])
            if re.fullmatch(r"shard-\d+-of-\d+\.npy", os.path.basename(file)):
                raise errors.ValueError(f"{file} is a shard; give num_rows, the number of rows of the whole table")
            return None
        if operator.index(num_rows) < 0:
            raise errors.ValueError(f"num_rows is {num_rows}, but must not be negative")
        return operator.index(num_rows)

    def _fingerprint(self) -> str:
        """Of a few rows, by which shards of one size are told from a whole table. Updated rows may rightly differ."""
        table = self._local._disk or self._local
        if not table.num_rows or table._table.folder is not None:
            return ""
        rows = table.read(torch.linspace(0, table.num_rows - 1, 16, dtype=torch.float64, device="cpu").long())
        return hashlib.sha256(rows.cpu().view(-1).view(torch.uint8).numpy()).hexdigest() if rows.numel() else ""

    @property
    def num_rows(self) -> int | None:
        """None for sparse keys."""
        return self._ownership.num_rows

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
        rows = self._read(ids, lambda asked: self._local.read_async(asked).on())
        call = Call(None, ids, device=self.device)
        return rows if call.kind == Kind.TORCH else call.result(call.array(rows))

    def _read(self, ids: ArrayLike, serve: Callable[[Tensor], Tensor], like: Feature | None = None) -> Tensor:
        """`serve` gives the rows of local ids. They are like the table's, or like those of a feature beside it."""
        request = Request(self, lambda: self._host_ids(ids))
        request.send_rows(lambda: serve(request.asked), like or self._local)
        return request.rows().to(self.device)

    def _host_ids(self, ids: ArrayLike) -> Ids:
        """A copy."""
        tensor = id_tensor(ids, self.num_rows)
        if tensor.dim() != 1:
            raise errors.ValueError(f"ids must have one dimension, not the shape {tuple(tensor.shape)}")
        return tensor.cpu().numpy().astype(np.int64)

    def __getstate__(self) -> Any:
        raise TypeError("a ShardedTable cannot be pickled or copied; only the ranks themselves can read it")

    def __repr__(self) -> str:
        return f"featcache.distributed.ShardedTable({self._local!r}, {self.num_rows})"


class Request:
    """Ids that have been sent to their owners. Rows or gradients follow, and a rank can do other work in between.

    Making it is collective, and so are `send_rows` and `send_gradient`.
    """

    def __init__(self, table: ShardedTable, ids: Callable[[], Ids]) -> None:
        self._table, self._ranks = table, table._ranks
        self._step = self._ranks.next_step()
        #: For each rank, how many of its rows are wanted.
        self._counts: list[int] = []
        failure = None
        try:
            local_ids = self._route(ids())
        except Exception as error:
            failure = error
        with self._ranks.together():
            self._asked_counts = self._ranks.agree(self._step, failure, self._counts)
            #: The ids in the local feature that the ranks want of this one, rank by rank.
            self.asked = local_ids.new_empty(sum(self._asked_counts))
            self._ranks.exchange(local_ids, self._counts, self.asked, self._asked_counts)()

    def _route(self, ids: Ids) -> Tensor:
        """The local ids of the distinct rows that are wanted, owner by owner."""
        ownership, num_rows = self._table._ownership, self._table.num_rows
        if num_rows is not None and (outside := ids[(ids < 0) | (ids >= num_rows)]).size > 0:
            raise errors.IndexError(f"id {outside[0]} is out of range: there are {num_rows} rows")
        distinct, places = np.unique(ids, return_inverse=True)
        owners = ownership.owners(distinct)
        order = np.argsort(owners.astype(np.min_scalar_type(ownership.world_size)), kind="stable")
        places_in_order = np.empty_like(order)
        places_in_order[order] = np.arange(len(order))
        #: For each id, its place among the distinct ones.
        self._places = torch.from_numpy(places_in_order[places])
        self._counts = np.bincount(owners, minlength=ownership.world_size).tolist()
        is_narrow = num_rows is not None and num_rows <= 2**31
        return torch.from_numpy(ownership.local_ids(distinct[order]).astype(np.int32 if is_narrow else np.int64))

    def _exchange(
        self, make: Callable[[], Tensor], counts: tuple[list[int], list[int]], dtype: str, row_shape: tuple[int, ...]
    ) -> Tensor:
        """Sends the first counts of the rows that are made, and returns the second."""
        failure = None
        try:
            sent = self._as_bytes(make())
            received = self._empty((sum(counts[1]), *row_shape), dtype)
        except Exception as error:
            failure = error
        with self._ranks.together():
            self._ranks.agree(self._step + 1, failure)
            self._ranks.exchange(sent, counts[0], self._as_bytes(received), counts[1])()
        return received

    def send_rows(self, asked_rows: Callable[[], Tensor], like: Feature) -> None:
        """Gets the rows of `asked`, and exchanges them."""
        self._received = self._exchange(asked_rows, (self._asked_counts, self._counts), like.dtype, like.row_shape)

    def rows(self) -> Tensor:
        """After `send_rows`: the rows of the ids, on the table's device."""
        if is_cuda(self._table.device):
            return self._received.to(self._table.device)[self._places]
        rows: Tensor = MemoryFeature(self._received).read(self._places)
        return rows

    def send_gradient(self, values: Tensor) -> Tensor:
        """Takes a row for each id, and returns one for each of `asked`. Those of one id are added up before they go."""
        dtype = "float64" if self._table.dtype == "float64" else "float32"

        def sums() -> Tensor:
            zeros = values.new_zeros((sum(self._counts), *values.shape[1:]), dtype=torch_dtype(dtype))
            places, wide = self._places.to(values.device), values.to(zeros.dtype)
            # Each is the one that adds in a fixed order there.
            return zeros.index_put_((places,), wide, True) if values.is_cuda else zeros.index_add_(0, places, wide)

        return self._exchange(sums, (self._counts, self._asked_counts), dtype, self._table.row_shape)

    def _empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if self._table._by_nccl:
            return torch.empty(shape, dtype=torch_dtype(dtype), device=self._table.device)
        # From the pool, as fresh pages would cost more than the copy into them.
        rows: Tensor = present(_native.Array.empty(shape, dtype), Kind.TORCH, _native.Ready())
        return rows

    def _as_bytes(self, rows: Tensor) -> Tensor:
        """As they travel. No backend takes every dtype."""
        rows = rows.to(self._table.device if self._table._by_nccl else "cpu")
        width = math.prod(rows.shape[1:]) * rows.element_size()
        flat = rows.view(-1).view(torch.uint8) if rows.numel() > 0 else rows.new_empty(0, dtype=torch.uint8)
        return flat.view(len(rows), width)

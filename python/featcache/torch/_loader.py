import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from featcache import _loader, _native, _sampling, errors
from featcache._arguments import DeviceLike, choice, device_name
from featcache._exchange import ArrayLike, Kind
from featcache._features import Feature, RowLease
from featcache._graphs import Graph
from featcache._hetero_graph import HeteroGraph
from featcache._store import FeatureStore
from featcache.torch._embedding import Embedding
from featcache.torch._operations import spmm
from featcache.torch._prefetch import Prefetcher
from featcache.torch._sharded_reads import DEFAULT_LOOKAHEAD, ShardedReads
from featcache.torch._sharded_table import ShardedTable
from featcache.torch._tensors import as_tensor, draw_seed, for_torch

_Sample = TypeVar("_Sample", bound=_sampling.Sample)


def _moved(batch: _Sample, device: str, non_blocking: bool = False) -> _Sample:
    def moved(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device, non_blocking=non_blocking)
        if isinstance(value, dict):
            return {name: moved(rows) for name, rows in value.items()}
        return [*map(moved, value)] if isinstance(value, list) else value and value.to(device)

    return type(batch)(*(moved(getattr(batch, entry.name)) for entry in fields(batch)))


def _reads_x(store: FeatureStore, options: dict[str, Any]) -> bool:
    keys = _loader.keys_read(store, options.get("node_features"), options.get("edge_features"))
    return any((domain, name) == ("node", "x") for domain, _, name in keys)


def _gathered(rows_by_name: dict[str, Any]) -> dict[str, Tensor]:
    return {name: rows.gather() if isinstance(rows, RowLease) else rows for name, rows in rows_by_name.items()}


@_sampling.assignable
@dataclass(frozen=True, eq=False, repr=False)
class Batch(_sampling.Sample):
    """A sample as tensors, with int64 ids. It holds no cache slots."""

    #: The rows of `input_nodes` or, if the loader aggregates, only those of the destinations of blocks[0]. Of a
    #: `FeatureStore` it is the node feature "x". It is None if there is no such feature.
    x: Any
    #: If the loader aggregates: the reduction of the rows over blocks[0].
    aggregated: Tensor | None
    #: The labels of `seeds`, or of the seed edges.
    y: Tensor | None
    #: From a loader over a `FeatureStore`, by name: the rows of `input_nodes`, and for each block those of its edges.
    #: The entry for "x" is `x`.
    node_features: dict[str, Tensor] = field(default_factory=dict)
    edge_features: list[dict[str, Tensor]] = field(default_factory=list)

    def to(self, device: DeviceLike, non_blocking: bool = False) -> "Batch":
        """The batch on that device. A `GpuCache` delivers its batches there already."""
        where = torch.device(device)
        if where.type == "cuda" and where.index is None:
            where = torch.device("cuda", torch.cuda.current_device())
        return _moved(self, device_name(where), non_blocking)


class Loader:
    """`featcache.Loader`, whose other options it takes, for a torch training loop.

    With `aggregate` ("sum", "mean", "max" or "min") the first layer's reduction is made straight from the cache's
    slots, and the rows of its sources are never copied; of a `FeatureStore` it takes the node feature "x". Rows of an
    `Embedding` carry gradients. Without a `seed`, one is drawn from torch's generator; it is 0 among several ranks,
    which must agree on it, and for `packed` epochs, which a later run is to find again.

    With a `ShardedTable`, or an `Embedding` over one, `rank` and `world_size` are the table's by default, and taking a
    batch is collective.
    """

    def __init__(
        self,
        graph: Graph,
        features: Feature | FeatureStore | Embedding | ShardedTable | None,
        seeds: ArrayLike,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        *,
        labels: ArrayLike | None = None,
        aggregate: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(graph, HeteroGraph):
            raise errors.ValueError("for a typed graph use featcache.Loader, which gives tensors if its seeds are some")
        if aggregate is not None:
            choice(_native.Reduce, aggregate, "aggregate")
            if len(fanouts) == 0:
                raise errors.ValueError("there is no first layer to aggregate, as there are no fanouts")
            if features is None or (isinstance(features, FeatureStore) and not _reads_x(features, options)):
                raise errors.ValueError('there are no rows to aggregate; give a feature, or read a node feature "x"')
        seeds = as_tensor(seeds) if isinstance(seeds, list) and seeds else seeds
        if "gather" in options:
            raise TypeError("this loader has no option gather: it gathers, unless it is to aggregate")
        self._aggregate = aggregate
        self._embedding = features if isinstance(features, Embedding) else None
        self._leases = aggregate is not None and isinstance(features, Feature | FeatureStore)
        shards = features._shards if isinstance(features, Embedding) else features
        self._table = table = shards if isinstance(shards, ShardedTable) else None
        self._epochs: weakref.WeakSet[ShardedReads[_loader.Batch]] = weakref.WeakSet()
        local = features.feature if isinstance(features, Embedding) else features
        if table is not None:
            if options.get("packed"):
                raise errors.ValueError("the epochs of a ShardedTable cannot be packed, as other ranks have its rows")
            options = {"rank": table.rank, "world_size": table.world_size} | options
            self._in_flight = options.get("batches_in_flight", 4)
            self._lookahead = DEFAULT_LOOKAHEAD if options.get("lookahead") is None else options["lookahead"]
            if table.num_rows is not None and table.num_rows < (num_nodes := for_torch(graph, Graph).num_nodes):
                raise errors.ValueError(
                    f"the graph has {num_nodes} nodes, but the features have only {table.num_rows} rows"
                )
        if seed is None:
            seed = draw_seed() if operator.index(options.get("world_size", 1)) == 1 and not options.get("packed") else 0
        self._loader = _loader.Loader(
            graph,
            None if table is not None or isinstance(local, ShardedTable) else local,
            seeds,
            fanouts,
            batch_size,
            labels=labels,
            gather=not self._leases,
            seed=seed,
            **options,
        )
        self._loader._deliver_as(Kind.TORCH, graph)
        self.sampler = self._loader.sampler

    def __len__(self) -> int:
        """Batches per epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        """Starts the next epoch, and abandons what is left of the current one."""
        return self._loader._iterate(self._finished_epoch)

    def _finished_epoch(self, epoch: Iterator[_loader.Batch]) -> Iterator[Batch]:
        self._abandon()
        input_nodes = operator.attrgetter("input_nodes")
        if self._table is None:
            return map(self._finished, epoch)
        if self._embedding is not None:
            # Rows that travelled early would lack the latest steps, so their owners only fetch them into their caches.
            return map(self._finished, Prefetcher(epoch, {self._embedding: input_nodes}, self._in_flight - 1))
        reads = ShardedReads(epoch, input_nodes, self._table, self._in_flight, self._lookahead)
        self._epochs.add(reads)
        return map(lambda read: self._finished(replace(read[0], features=read[1])), reads)

    def resume(self, epoch: int, batch: int = 0) -> None:
        """Makes the next iteration this epoch, from this batch on; both count from 0. Abandons the current epoch."""
        self._loader.resume(epoch, batch)
        self._abandon()

    def state_dict(self) -> dict[str, Any]:
        """As `featcache.Loader.state_dict`. Lightning keeps it in its checkpoints."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._abandon()

    def _abandon(self) -> None:
        for epoch in self._epochs:
            epoch.abandon()

    def _finished(self, batch: _loader.Batch) -> Batch:
        rows: Any = batch.node_features.get("x", batch.features)
        if self._table is not None and self._table.device != str(batch.seeds.device):
            batch = _moved(batch, self._table.device)
        nodes = batch.input_nodes.long()
        if self._embedding is not None:
            rows = self._embedding._trainable(nodes, rows) if self._table is None else self._embedding._look_up(nodes)
        aggregated = None
        if self._aggregate is not None:
            block = batch.blocks[0]
            aggregated = spmm(block, rows, self._aggregate)
            rows = rows._gather_first(block.num_nodes) if self._leases else rows[: block.num_nodes]
        pairs = None if batch.pairs is None else batch.pairs.long()
        return Batch(
            batch.seeds.long(),
            nodes,
            batch.blocks,
            batch.edge_ids,
            pairs,
            rows,
            aggregated,
            batch.labels,
            _gathered(batch.node_features | ({"x": rows} if "x" in batch.node_features else {})),
            [*map(_gathered, batch.edge_features)],
        )

    def stats(self) -> _loader.LoaderStats:
        return self._loader.stats()

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from featcache import _native, _sampling, errors
from featcache._arguments import DeviceLike, choice, device_name
from featcache._exchange import ArrayLike, Kind
from featcache._features import Feature
from featcache._graphs import Graph
from featcache.torch._embedding import Embedding
from featcache.torch._operations import spmm
from featcache.torch._tensors import as_tensor, draw_seed, for_torch, mask_ids


@dataclass(frozen=True, eq=False)
class Batch(_sampling.Sample):
    """A sample as tensors, with int64 ids. It holds no cache slots."""

    #: The rows of `input_nodes` or, if the loader aggregates, only those of the destinations of blocks[0].
    x: Tensor
    #: If the loader aggregates: the reduction of the rows over blocks[0].
    aggregated: Tensor | None
    #: The labels of `seeds`, or of the seed edges.
    y: Tensor | None

    def to(self, device: DeviceLike, non_blocking: bool = False) -> "Batch":
        """The batch on that device. A `GpuCache` delivers its batches there already."""
        where = torch.device(device)
        if where.type == "cuda" and where.index is None:
            where = torch.device("cuda", torch.cuda.current_device())
        name = device_name(where)

        def moved(value: Any) -> Any:
            if isinstance(value, Tensor):
                return value.to(name, non_blocking=non_blocking)
            return [*map(moved, value)] if isinstance(value, list) else value and value.to(name)

        return Batch(*(moved(getattr(self, field.name)) for field in fields(self)))


class Loader:
    """`featcache.Loader`, whose other options it takes, for a torch training loop.

    With `aggregate` ("sum", "mean", "max" or "min") the first layer's reduction is made straight from the cache's
    slots, and the rows of its sources are never copied. Rows of an `Embedding` carry gradients. Without a `seed`, one
    is drawn from torch's generator.
    """

    def __init__(
        self,
        graph: Graph,
        features: Feature | Embedding,
        seeds: ArrayLike,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        *,
        labels: ArrayLike | None = None,
        aggregate: str | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if aggregate is not None:
            choice(_native.Reduce, aggregate, "aggregate")
            if len(fanouts) == 0:
                raise errors.ValueError("there is no first layer to aggregate, as there are no fanouts")
        if "bool" in str(getattr(seeds, "dtype", "")):
            seeds = mask_ids(as_tensor(seeds), for_torch(graph, Graph).num_nodes)
        if "gather" in options:
            raise TypeError("this loader has no option gather: it gathers, unless it is to aggregate")
        self._aggregate = aggregate
        self._embedding = features if isinstance(features, Embedding) else None
        self._leases = aggregate is not None and self._embedding is None
        self._loader = _sampling.Loader(
            graph,
            features.feature if isinstance(features, Embedding) else features,
            seeds,
            fanouts,
            batch_size,
            labels=labels,
            gather=not self._leases,
            seed=draw_seed() if seed is None else seed,
            **options,
        )
        self._loader._kind = Kind.TORCH

    def __len__(self) -> int:
        """Batches per epoch."""
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        """Starts the next epoch, and abandons what is left of the current one."""
        return map(self._finished, self._loader)

    def _finished(self, batch: _sampling.Batch) -> Batch:
        nodes = batch.input_nodes.long()
        rows: Any = batch.features
        if self._embedding is not None:
            rows = self._embedding._trainable(nodes, rows)
        aggregated = None
        if self._aggregate is not None:
            block = batch.blocks[0]
            aggregated = spmm(block, rows, self._aggregate)
            rows = rows._gather_first(block.num_nodes) if self._leases else rows[: block.num_nodes]
        pairs = None if batch.pairs is None else batch.pairs.long()
        return Batch(batch.seeds.long(), nodes, batch.blocks, batch.edge_ids, pairs, rows, aggregated, batch.labels)

    def stats(self) -> _sampling.LoaderStats:
        return self._loader.stats()

"""PyG's `NodeLoader` and `LinkLoader`, set up with the sampler. Workers only sample, so that caches are shared."""

from typing import Any

import torch
from torch_geometric.loader import LinkLoader, NodeLoader

from featcache import errors
from featcache._exchange import ArrayLike
from featcache.pyg._sampler import Fanouts, NeighborSampler
from featcache.torch._operations import edge_index
from featcache.torch._tensors import as_tensor, id_tensor

_ONLY_IN_PYG = ("disjoint", "time_attr", "weight_attr", "subgraph_type", "temporal_strategy", "is_sorted", "directed")


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if unsupported := [name for name in _ONLY_IN_PYG if name in options]:
        raise errors.ValueError(f"this loader has no {unsupported[0]}; PyG's own has, and works with these stores")
    return {"filter_per_worker": False} | options


def _is_typed(seeds: Any) -> bool:
    """Whether it is a type, or a type and its seeds."""
    return isinstance(seeds, str) or (
        isinstance(seeds, tuple) and len(seeds) > 1 and (seeds[0] is None or isinstance(seeds[0], str | tuple))
    )


def _seed_tensor(seeds: ArrayLike) -> torch.Tensor:
    tensor = as_tensor(seeds)
    return tensor if tensor.dtype == torch.bool else id_tensor(tensor).long()


class NeighborLoader(NodeLoader):  # type: ignore[misc]
    """PyG's loader of that name. `replace` and `weights` are the sampler's, and other options are `NodeLoader`'s."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        input_nodes: Any = None,
        *,
        replace: bool = False,
        weights: Any = None,
        **options: Any,
    ) -> None:
        sampler = NeighborSampler(data, num_neighbors, replace=replace, weights=weights)
        if input_nodes is None:
            if None not in sampler._num_nodes:
                raise errors.ValueError(f"input_nodes must name one of the node types {[*sampler._num_nodes]}")
            input_nodes = torch.arange(sampler._num_nodes[None])
        elif not _is_typed(input_nodes):
            input_nodes = _seed_tensor(input_nodes)
        elif isinstance(input_nodes, tuple) and input_nodes[1] is not None:
            input_nodes = input_nodes[0], _seed_tensor(input_nodes[1])
        super().__init__(data, sampler, input_nodes, **_checked(options))


class LinkNeighborLoader(LinkLoader):  # type: ignore[misc]
    """PyG's loader of that name. `replace` and `weights` are the sampler's, and other options are `LinkLoader`'s."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        edge_label_index: Any = None,
        edge_label: torch.Tensor | None = None,
        *,
        replace: bool = False,
        weights: Any = None,
        **options: Any,
    ) -> None:
        sampler = NeighborSampler(data, num_neighbors, replace=replace, weights=weights)
        graphs = sampler._graphs
        if not _is_typed(edge_label_index):
            edge_type, edges = None, edge_label_index
        else:
            edge_type, edges = edge_label_index if len(edge_label_index) == 2 else (edge_label_index, None)
        if edges is None and edge_type not in graphs:
            raise errors.ValueError(f"edge_label_index must name one of the edge types {[*graphs]}")
        edges = edge_index(graphs[edge_type]) if edges is None else _seed_tensor(edges)
        # PyG takes a bare tensor with a Data, and only then.
        seeds = edges if edge_type is None and not isinstance(data, tuple) else (edge_type, edges)
        super().__init__(data, sampler, seeds, edge_label, **_checked(options))

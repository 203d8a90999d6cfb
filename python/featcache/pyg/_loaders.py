"""PyG's `NodeLoader` and `LinkLoader`, set up with the sampler. Workers only sample, so that caches are shared."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.loader import LinkLoader, NodeLoader

from featcache import errors
from featcache._arguments import Folders
from featcache._exchange import ArrayLike
from featcache._graphs import Graph
from featcache._hetero_graph import HeteroGraph
from featcache.pyg._feature_store import FeatureStore
from featcache.pyg._graph_store import GraphStore
from featcache.pyg._prefetching import Prefetching
from featcache.pyg._sampler import INFERENCE_ADVICE, Fanouts, NeighborSampler
from featcache.pyg._types import edge_type_named
from featcache.torch._operations import edge_index
from featcache.torch._tensors import as_tensor, id_tensor

#: Options of PyG's own loaders, and the values that ask for nothing more than this sampler does.
_ONLY_IN_PYG: dict[str, list[Any]] = {
    "weight_attr": [None],
    "is_sorted": [False, True],
    "neighbor_sampler": [None],
}


class _NotInStores(errors.ValueError, AttributeError):
    pass


class _Stores(tuple[Any, Any]):
    """A loader's `data`. PyG's `model.inference` asks it for what only a `Data` has."""

    __slots__ = ()

    @property
    def num_nodes(self) -> int:
        raise _NotInStores(INFERENCE_ADVICE)

    x = num_nodes


def _as_stores(data: Any) -> Any:
    if isinstance(data, Graph | HeteroGraph):
        return _Stores((FeatureStore(), GraphStore(data)))
    return _Stores(data) if isinstance(data, tuple | list) else data


def _sampler_for(data: Any, num_neighbors: Fanouts, options: dict[str, Any], **given: Any) -> NeighborSampler:
    """It takes the sampler's options out of the loader's."""
    names = ("subgraph_type", "disjoint", "temporal_strategy", "time_attr")
    given |= {name: options.pop(name) for name in names if name in options}
    if not options.pop("directed", True):
        given["subgraph_type"] = "induced"
    return NeighborSampler(data, num_neighbors, **given)


def _seed_times(times: ArrayLike | None, name: str, count: int, sampler: NeighborSampler) -> torch.Tensor | None:
    if times is None:
        return None
    if not sampler.is_temporal:
        raise errors.ValueError(f"{name} is given, but no time_attr says what the times of the graph are")
    tensor = as_tensor(times)
    if tensor.shape != (count,) or tensor.is_floating_point():
        raise errors.ValueError(
            f"{name} is {tuple(tensor.shape)} {tensor.dtype}, but must be {count} integers, one per seed"
        )
    return tensor.long()


def _base_options(data: Any, sampler: NeighborSampler, options: dict[str, Any]) -> dict[str, Any]:
    for name, accepted in _ONLY_IN_PYG.items():
        if (value := options.pop(name, accepted[0])) not in accepted:
            cure = "pass the weights themselves" if name == "weight_attr" else "use PyG's own, with pyg-lib"
            raise errors.ValueError(f"this loader cannot do {name}={value!r}; {cure}")
    if isinstance(data, tuple) and isinstance(data[0], FeatureStore):
        data[0]._require_match(sampler._num_nodes, {key: graph.num_edges for key, graph in sampler._graphs.items()})
        options["transform"] = partial(_finish, data[0], options.get("transform"))
    return {"filter_per_worker": False} | options


def _finish(store: FeatureStore, transform: Callable[[Any], Any] | None, batch: Any) -> Any:
    batch = store._add_edge_features(batch)
    return batch if transform is None else transform(batch)


def _is_typed(seeds: Any) -> bool:
    """Whether it is a type, or a type and its seeds."""
    return isinstance(seeds, str) or (
        isinstance(seeds, tuple | list) and len(seeds) > 1 and (seeds[0] is None or _is_type(seeds[0]))
    )


def _is_type(name: Any) -> bool:
    return isinstance(name, str) or (isinstance(name, tuple | list) and len(name) > 0 and all(map(_is_type, name)))


def _seed_tensor(seeds: ArrayLike, num_nodes: int | None = None) -> torch.Tensor:
    tensor = as_tensor(seeds)
    if tensor.dtype != torch.bool:
        return id_tensor(tensor, num_nodes).long()
    if num_nodes is not None and tensor.shape != (num_nodes,):
        raise errors.IndexError(f"the mask has the shape {tuple(tensor.shape)}, but there are {num_nodes} nodes")
    return tensor


class NeighborLoader(Prefetching, torch_geometric.loader.NeighborLoader):  # type: ignore[misc]
    """PyG's loader of that name. It takes the options of `NeighborSampler`, and those of `NodeLoader`.

    `packed` and `distinct_epochs` are those of `featcache.Loader`: samples then repeat.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        input_nodes: Any = None,
        *,
        replace: bool = False,
        weights: Any = None,
        packed: Folders = None,
        distinct_epochs: int = 1,
        **options: Any,
    ) -> None:
        data = _as_stores(data)
        sampler = _sampler_for(data, num_neighbors, options, replace=replace, weights=weights)
        if not _is_typed(input_nodes):
            node_type, seeds = None, input_nodes
        else:
            node_type, seeds = (input_nodes, None) if isinstance(input_nodes, str) else input_nodes
        num_nodes = sampler._all_num_nodes
        if seeds is None and node_type not in num_nodes:
            raise errors.ValueError(f"input_nodes must name one of the node types {[*num_nodes]}")
        seeds = torch.arange(num_nodes[node_type]) if seeds is None else _seed_tensor(seeds, num_nodes.get(node_type))
        count = int(seeds.sum()) if seeds.dtype == torch.bool else len(seeds)
        options["input_time"] = _seed_times(options.get("input_time"), "input_time", count, sampler)
        if sampler.is_temporal and options["input_time"] is None and node_type not in sampler._node_times:
            raise errors.ValueError("the seed nodes have no times of their own, so input_time must give them one each")
        input_nodes = seeds if node_type is None else (node_type, seeds)
        NodeLoader.__init__(self, data, sampler, input_nodes, **_base_options(data, sampler, options))
        self._pack(packed, distinct_epochs)


class LinkNeighborLoader(Prefetching, torch_geometric.loader.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's loader of that name. It takes the options of `NeighborSampler`, and those of `LinkLoader`.

    `packed` and `distinct_epochs` are those of `featcache.Loader`: samples then repeat.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        edge_label_index: Any = None,
        edge_label: torch.Tensor | None = None,
        *,
        replace: bool = False,
        weights: Any = None,
        packed: Folders = None,
        distinct_epochs: int = 1,
        **options: Any,
    ) -> None:
        data = _as_stores(data)
        sampler = _sampler_for(data, num_neighbors, options, replace=replace, weights=weights)
        graphs = sampler._graphs
        if not _is_typed(edge_label_index):
            edge_type, edges = None, edge_label_index
        else:
            edge_type, edges = (edge_label_index, None) if _is_type(edge_label_index) else edge_label_index
            edge_type = edge_type_named(edge_type, graphs)
        if edges is None and edge_type not in graphs:
            raise errors.ValueError(f"edge_label_index must name one of the edge types {[*graphs]}")
        edges = edge_index(graphs[edge_type]) if edges is None else _seed_tensor(edges)
        if edges.dim() != 2 or len(edges) != 2:
            raise errors.ValueError(f"edge_label_index must have the shape (2, E), not {tuple(edges.shape)}")
        options["edge_label_time"] = _seed_times(
            options.get("edge_label_time"), "edge_label_time", edges.shape[1], sampler
        )
        if sampler.is_temporal and options["edge_label_time"] is None:
            raise errors.ValueError("with a time_attr, edge_label_time must give each seed edge a time")
        # PyG takes a bare tensor with a Data, and only then.
        seeds = edges if edge_type is None and not isinstance(data, tuple) else (edge_type, edges)
        LinkLoader.__init__(self, data, sampler, seeds, edge_label, **_base_options(data, sampler, options))
        self._pack(packed, distinct_epochs)

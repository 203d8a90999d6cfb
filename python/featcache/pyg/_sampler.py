import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
import torch_geometric.data
from torch import Tensor
from torch_geometric.data import Data, EdgeAttr, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from featcache import errors
from featcache._exchange import ArrayLike
from featcache._features import Feature
from featcache._graphs import Graph
from featcache._sampling import Sampling, sample_hop
from featcache.pyg._feature_store import FeatureStore
from featcache.pyg._graph_store import GraphStore, graph_of
from featcache.pyg._types import edge_type_named
from featcache.torch._tensors import draw_seed, id_tensor

Fanouts: TypeAlias = Sequence[int] | Mapping[Any, Sequence[int]]
#: In a homogeneous graph the one type of nodes, and that of edges, is None.
_ByType: TypeAlias = dict[Any, Tensor]
INFERENCE_ADVICE = (
    "model.inference(loader) would load the whole table. To infer for every node from features on the disk, call "
    "featcache.pyg.inference(model, graph, x, file). For some nodes, make a loader with -1 as each layer's "
    "num_neighbors, and keep model(batch.x, batch.edge_index)[: batch.batch_size] of each batch"
)


def _ends(edge_type: Any) -> tuple[Any, Any]:
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def _graphs_of(data: Any) -> dict[Any, Graph]:
    data = data[1] if isinstance(data, tuple) and len(data) == 2 else data
    if isinstance(data, Graph):
        data = GraphStore(data)
    if isinstance(data, GraphStore):
        return data.graphs()
    if isinstance(data, Data | HeteroData):
        if any(isinstance(value, Feature) for store in data.stores for value in store.values()):
            raise errors.ValueError(
                f"a Data cannot hold a featcache feature; give a FeatureStore and a GraphStore. {INFERENCE_ADVICE}"
            )
        stores = {store._key: store for store in data.edge_stores}
        if missing := [key for key, store in stores.items() if "edge_index" not in store]:
            raise errors.ValueError(f"the data has no edge_index for the edge type {missing[0]}")
        return {
            key: graph_of(store.edge_index, EdgeAttr(key, "coo", size=store.size())) for key, store in stores.items()
        }
    if isinstance(data, torch_geometric.data.GraphStore):
        return {attr.edge_type: graph_of(data.get_edge_index(attr), attr) for attr in data.get_all_edge_attrs()}
    raise TypeError(f"expected a pair of stores, a Data, a HeteroData or a Graph, not {type(data).__name__}")


def _stated_num_nodes(data: Any) -> dict[Any, int]:
    """By type, where the data says. It may have types that no edge touches."""
    if isinstance(data, HeteroData):
        return {store._key: store.num_nodes for store in data.node_stores if store.num_nodes is not None}
    return data[0]._num_nodes() if isinstance(data, tuple) and isinstance(data[0], FeatureStore) else {}


def _for_each_type(value: Any, edge_types: Sequence[Any], what: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(edge_types, value)
    named = {edge_type_named(key, edge_types): entry for key, entry in value.items()}
    if len(named) != len(value):
        raise errors.ValueError(f"{what} names an edge type twice, among {list(value)}")
    value = named
    if unknown := [key for key in value if key not in edge_types]:
        raise errors.ValueError(f"{what} names {unknown[0]!r}, but the edge types are {list(edge_types)}")
    return {key: value.get(key) for key in edge_types}


class _SeededNegatives(NegativeSampling):  # type: ignore[misc]
    """Draws as the rest of a sample does, and not from torch's own generator."""

    def sample(self, num_samples: int, endpoint: str, num_nodes: int | None = None) -> Tensor:
        weight = self.src_weight if endpoint == "src" else self.dst_weight
        if weight is not None and weight.numel() != num_nodes:
            raise errors.ValueError(f"there are {num_nodes} nodes, but {weight.numel()} weights for negatives")
        generator = torch.Generator().manual_seed(draw_seed())
        if weight is None:
            return torch.randint(num_nodes or 0, (num_samples,), generator=generator)
        return torch.multinomial(weight, num_samples, replacement=True, generator=generator)


class NeighborSampler(BaseSampler):  # type: ignore[misc]
    """Samples as PyG's own does, on the CPU: each node's in-neighbours are drawn once, in the hop after it is found.

    `data` is a pair of stores, a `Data`, a `HeteroData` or a `Graph`. `num_neighbors` has a count for each hop, or -1
    for all. It and `weights`, which has a float per edge, may be dicts by edge type. Draws follow torch's generator.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        *,
        replace: bool = False,
        weights: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    ) -> None:
        self._graphs = _graphs_of(data)
        types = list(self._graphs)
        if not types or (None in types and len(types) > 1):
            raise errors.ValueError(f"the edge types are {types}, but must be None alone, or one or more triples")
        if isinstance(num_neighbors, NumNeighbors):
            num_neighbors = num_neighbors.get_values(None if None in types else types)
        self.num_neighbors = num_neighbors
        fanouts = _for_each_type(num_neighbors, types, "num_neighbors")
        if None in fanouts.values() or len({len(counts) for counts in fanouts.values()}) != 1:
            raise errors.ValueError(f"every edge type needs the same number of hops, but num_neighbors is {fanouts}")
        self._fanouts = {key: [*map(operator.index, counts)] for key, counts in fanouts.items()}
        self._samplings = {
            key: Sampling(replace=replace, weights=values, edge_ids=True)
            for key, values in _for_each_type(weights, types, "weights").items()
        }
        self._num_nodes: dict[Any, int] = {}
        for edge_type, graph in self._graphs.items():
            for node_type, count in zip(_ends(edge_type), (graph.num_sources, graph.num_nodes), strict=True):
                if self._num_nodes.setdefault(node_type, count) != count:
                    raise errors.ValueError(
                        f"the edges {edge_type} give {count} nodes of type {node_type!r}, but others give "
                        f"{self._num_nodes[node_type]}; put each with its size"
                    )
        #: The types that are sampled only if they have seeds, and their numbers of nodes.
        self._edgeless = {
            key: count
            for key, count in ({} if None in types else _stated_num_nodes(data)).items()
            if key is not None and key not in self._num_nodes
        }
        self._all_num_nodes = self._num_nodes | self._edgeless

    def sample_from_nodes(self, index: NodeSamplerInput, **_: Any) -> SamplerOutput | HeteroSamplerOutput:
        self._check(index, [index.input_type])
        return node_sample(index, self._sample)

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        self._check(index, _ends(index.input_type))
        if neg_sampling is not None:
            neg_sampling = _SeededNegatives(**vars(neg_sampling))
        return edge_sample(
            index, self._sample, self._num_nodes.get(None, self._all_num_nodes), False, None, neg_sampling
        )

    def _check(self, index: NodeSamplerInput | EdgeSamplerInput, node_types: Sequence[Any]) -> None:
        if index.time is not None:
            raise errors.ValueError("the seeds have times, but this sampler is not temporal")
        for node_type in node_types:
            if node_type not in self._all_num_nodes:
                known = [*self._all_num_nodes]
                raise errors.ValueError(f"the seeds are of type {node_type!r}, but the graph has {known}")

    def _sample(self, seeds: Tensor | _ByType, _times: None) -> SamplerOutput | HeteroSamplerOutput:
        given = seeds if isinstance(seeds, dict) else {None: seeds}
        none = torch.empty(0, dtype=torch.int64)
        nodes = {key: id_tensor(given.get(key, none), count) for key, count in self._all_num_nodes.items()}
        for key, count in self._edgeless.items():
            if key not in given:
                del nodes[key]
            elif ((nodes[key] < 0) | (nodes[key] >= count)).any():
                raise errors.IndexError(f"a seed of type {key!r} is out of range: there are {count} nodes")
        found = {key: [len(ids)] for key, ids in nodes.items()}
        hops: dict[Any, list[tuple[Tensor, Tensor, Tensor]]] = {key: [] for key in self._graphs}
        for hop in range(len(next(iter(self._fanouts.values())))):
            before = {key: len(ids) for key, ids in nodes.items()}
            for edge_type, graph in self._graphs.items():
                source, destination = _ends(edge_type)
                first = before[destination] - found[destination][-1]
                frontier = nodes[destination][first : before[destination]]
                fanout, how = self._fanouts[edge_type][hop], self._samplings[edge_type]
                drawn = sample_hop(graph, frontier, nodes[source], fanout, draw_seed(), how)
                nodes[source], block = drawn.input_nodes, drawn.blocks[0]
                columns = torch.repeat_interleave(block.indptr.diff(), output_size=block.num_edges).add_(first)
                hops[edge_type].append((block.indices, columns, drawn.edge_ids[0]))
            for key, ids in nodes.items():
                found[key].append(len(ids) - before[key])

        rows, columns_by_type, edges = (
            {key: torch.cat([none, *(part[i] for part in parts)]) for key, parts in hops.items()} for i in range(3)
        )
        result = {
            "node": {key: ids.long() for key, ids in nodes.items()},
            "row": rows,
            "col": columns_by_type,
            "edge": edges,
            "num_sampled_nodes": found,
            "num_sampled_edges": {key: [len(part[0]) for part in parts] for key, parts in hops.items()},
        }
        if isinstance(seeds, dict):
            return HeteroSamplerOutput(**result)
        return SamplerOutput(**{name: by_type[None] for name, by_type in result.items()})  # type: ignore[index]

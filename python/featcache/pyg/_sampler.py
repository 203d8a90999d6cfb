import functools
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
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from featcache import _native, errors
from featcache._exchange import ArrayLike, Call, Kind
from featcache._features import Feature
from featcache._graphs import Graph
from featcache._hetero_graph import HeteroGraph
from featcache._typed_sampling import native_seeds, native_typed
from featcache.pyg._feature_store import FeatureStore
from featcache.pyg._graph_store import GraphStore, graph_of
from featcache.pyg._times import times_named
from featcache.pyg._types import edge_type_named
from featcache.torch._tensors import as_tensor, draw_seed, id_tensor

Fanouts: TypeAlias = Sequence[int] | Mapping[Any, Sequence[int]]
#: In a homogeneous graph the one type of nodes, and that of edges, is None.
_ByType: TypeAlias = dict[Any, Tensor]
_ONLY_NODES = "node"
_ONLY_EDGES = (_ONLY_NODES, "to", _ONLY_NODES)
INFERENCE_ADVICE = (
    "model.inference(loader) would load the whole table. To infer for every node from features on the disk, call "
    "featcache.pyg.inference(model, graph, x, file). For some nodes, make a loader with -1 as each layer's "
    "num_neighbors, and keep model(batch.x, batch.edge_index)[: batch.batch_size] of each batch"
)


def _ends(edge_type: Any) -> tuple[Any, Any]:
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def _core_names(by_type: Mapping[Any, Any], unnamed: Any) -> dict[Any, Any]:
    """The core has a name even for the one type of a homogeneous graph."""
    return {unnamed if key is None else key: value for key, value in by_type.items() if value is not None}


def _narrowed(graph: Graph) -> Graph:
    """Sampling waits for memory, of which ids of 32 bits take half."""
    if max(graph.num_sources, graph.num_nodes) >= 2**31:
        return graph
    return Graph.from_csc(graph.indptr, as_tensor(graph.indices).int(), graph.num_sources, edge_ids=graph.edge_ids)


def _graphs_of(data: Any) -> dict[Any, Graph]:
    data = data[1] if isinstance(data, tuple) and len(data) == 2 else data
    if isinstance(data, Graph | HeteroGraph):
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
            key: _narrowed(graph_of(store.edge_index, EdgeAttr(key, "coo", size=store.size())))
            for key, store in stores.items()
        }
    if isinstance(data, torch_geometric.data.GraphStore):
        return {attr.edge_type: graph_of(data.get_edge_index(attr), attr) for attr in data.get_all_edge_attrs()}
    raise TypeError(f"expected a pair of stores, a Data, a HeteroData or a Graph, not {type(data).__name__}")


def _stated_num_nodes(data: Any) -> dict[Any, int]:
    """By type, where the data says. It may have types that no edge touches."""
    if isinstance(data, HeteroData):
        return {store._key: store.num_nodes for store in data.node_stores if store.num_nodes is not None}
    if not isinstance(data, tuple):
        return data.num_nodes if isinstance(data, HeteroGraph) else {}
    features, graphs = data
    of_graph = graphs._typed.num_nodes if isinstance(graphs, GraphStore) and graphs._typed is not None else {}
    return (features._num_nodes() if isinstance(features, FeatureStore) else {}) | of_graph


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

    `data` is a pair of stores, a `Data`, a `HeteroData`, a `Graph` or a `HeteroGraph`. `num_neighbors` has a count for
    each hop, or -1 for all. It and `weights`, which has a float per edge, may be dicts by edge type. The other options
    are those of PyG's sampler, but edges need not be sorted. Draws follow torch's generator.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Fanouts,
        *,
        replace: bool = False,
        weights: ArrayLike | Mapping[Any, ArrayLike] | None = None,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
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
        self._weights = _for_each_type(weights, types, "weights")
        # As in PyG, "last" is accepted without times too.
        is_idle = temporal_strategy == "last" and time_attr is None
        self.replace, self.temporal_strategy = replace, "uniform" if is_idle else temporal_strategy
        self.subgraph_type = SubgraphType(subgraph_type)
        self.disjoint = disjoint or time_attr is not None
        if self.disjoint and self.subgraph_type == SubgraphType.induced:
            raise errors.ValueError("an induced subgraph can be neither disjoint nor temporal, as in PyG")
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
        of_nodes, self._edge_times = ({}, {}) if time_attr is None else times_named(data, time_attr, types)
        self._node_times = {key: times for key, times in of_nodes.items() if key in self._all_num_nodes}
        self.is_temporal = time_attr is not None
        self._sample_with_core(
            {}, None, self._fanouts, self._weights
        )  # Bad options then fail here, and not in a worker.

    @functools.cached_property
    def _core(self) -> HeteroGraph:
        return HeteroGraph(
            _core_names(self._graphs, _ONLY_EDGES),
            _core_names(self._all_num_nodes, _ONLY_NODES),
            node_times=_core_names(self._node_times, _ONLY_NODES),
            edge_times=_core_names(self._edge_times, _ONLY_EDGES),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker makes the core again, and is not sent every edge twice."""
        return {name: value for name, value in vars(self).items() if name != "_core"}

    def sample_from_nodes(self, index: NodeSamplerInput, **_: Any) -> SamplerOutput | HeteroSamplerOutput:
        self._check(index, [index.input_type])
        return self._finished(node_sample(index, self._sample))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        self._check(index, _ends(index.input_type))
        if neg_sampling is not None:
            neg_sampling = _SeededNegatives(**vars(neg_sampling))
        counts = self._num_nodes.get(None, self._all_num_nodes)
        node_times = self._node_times.get(None, self._node_times or None)
        return self._finished(edge_sample(index, self._sample, counts, self.disjoint, node_times, neg_sampling))

    def _finished(self, sample: Any) -> Any:
        return sample.to_bidirectional() if self.subgraph_type == SubgraphType.bidirectional else sample

    def _check(self, index: NodeSamplerInput | EdgeSamplerInput, node_types: Sequence[Any]) -> None:
        if index.time is not None and not self.is_temporal:
            raise errors.ValueError("the seeds have times, but this sampler is not temporal; give it a time_attr")
        for node_type in node_types:
            if node_type not in self._all_num_nodes:
                known = [*self._all_num_nodes]
                raise errors.ValueError(f"the seeds are of type {node_type!r}, but the graph has {known}")

    def _sample(self, seeds: Tensor | _ByType, times: Tensor | _ByType | None) -> SamplerOutput | HeteroSamplerOutput:
        is_typed = isinstance(seeds, dict)
        given = seeds if isinstance(seeds, dict) else {None: seeds}
        given_times = times if isinstance(times, dict | None) else {None: times}
        result = self._sample_with_core(given, given_times, self._fanouts, self._weights)
        if self.subgraph_type == SubgraphType.induced:
            result |= self._edges_among(result["node"])
        if not is_typed:
            return SamplerOutput(**{name: by_type and by_type[None] for name, by_type in result.items()})
        # A type without edges is part of a batch only if it has seeds.
        for key in self._edgeless.keys() - given.keys():
            for name in ("node", "batch", "num_sampled_nodes"):
                (result[name] or {}).pop(key, None)
        return HeteroSamplerOutput(**result)

    def _edges_among(self, nodes: _ByType) -> dict[str, Any]:
        every_edge = self._sample_with_core(nodes, None, {key: [-1] for key in self._graphs}, {})
        kept = {key: rows < len(nodes[_ends(key)[0]]) for key, rows in every_edge["row"].items()}
        edges = {
            name: {key: ids[kept[key]] for key, ids in every_edge[name].items()} for name in ("row", "col", "edge")
        }
        return edges | {"num_sampled_edges": None}

    def _sample_with_core(
        self, seeds: _ByType, times: _ByType | None, fanouts: dict[Any, list[int]], weights: dict[Any, Any]
    ) -> dict[str, Any]:
        """The fields of a `HeteroSamplerOutput`."""
        call, core = Call(None, kind=Kind.TORCH), self._core
        ids = {key: id_tensor(own, self._all_num_nodes[key]) for key, own in seeds.items()}
        given = native_seeds(call, core, _core_names(ids, _ONLY_NODES), times and _core_names(times, _ONLY_NODES))
        common, typed = native_typed(
            call,
            _core_names(fanouts, _ONLY_EDGES),
            _core_names(weights, _ONLY_EDGES),
            self.disjoint,
            self.temporal_strategy,
        )
        joined, sizes, sampled_nodes, sampled_edges = _native.sample_subgraph(
            call.held(core, HeteroGraph), given, common, draw_seed() if seeds else 0, self.replace, typed
        )
        parts = iter(call.result(joined).split(sizes))
        # The core has the types of node in the order of their names.
        types = [None] if None in self._graphs else list(core.num_nodes)
        nodes = {key: next(parts) for key in types}
        subgraphs = {key: next(parts) for key in types} if self.disjoint else None
        edges = {key: (next(parts), next(parts), next(parts)) for key in self._graphs}
        return {
            "node": {key: nodes[key] for key in self._all_num_nodes},
            **{name: {key: own[at] for key, own in edges.items()} for at, name in enumerate(("row", "col", "edge"))},
            "batch": subgraphs,
            "num_sampled_nodes": dict(zip(types, sampled_nodes, strict=True)),
            "num_sampled_edges": dict(zip(self._graphs, sampled_edges, strict=True)),
        }

"""Finding the times that a loader's `time_attr` names."""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData, TensorAttr

from featcache import errors
from featcache.pyg._feature_store import FeatureStore
from featcache.pyg._graph_store import GraphStore
from featcache.torch._tensors import as_tensor


def times_named(data: Any, name: str, edge_types: Collection[Any]) -> tuple[dict[Any, Tensor], dict[Any, Tensor]]:
    """Those of nodes and those of edges, by type. The one type of a homogeneous graph is None.

    A `HeteroGraph`'s own times are called "time", and take the place of any features of that name.
    """
    of_nodes: dict[Any, Any] = {}
    of_edges: dict[Any, Any] = {}
    if isinstance(data, Data) and name in data:
        (of_nodes if data.is_node_attr(name) else of_edges)[None] = data[name]
    elif isinstance(data, HeteroData):
        of_nodes = {store._key: store[name] for store in data.node_stores if name in store}
        of_edges = {store._key: store[name] for store in data.edge_stores if name in store}
    elif isinstance(data, tuple):
        features, graphs = data
        own = graphs._typed if isinstance(graphs, GraphStore) and name == "time" else None
        if own is not None:
            of_nodes, of_edges = own.node_times, own.edge_times
        for group, per_edge in [] if of_nodes or of_edges else _groups_with(features, name):
            (of_edges if per_edge else of_nodes)[group] = features.get_tensor(TensorAttr(group, name, None))
    of_edges = {key: times for key, times in of_edges.items() if key in edge_types}
    if not (of_nodes or of_edges):
        raise errors.ValueError(f"time_attr is {name!r}, but no nodes or edges have such an attribute")
    return _on_host(of_nodes), _on_host(of_edges)


def _groups_with(features: Any, name: str) -> list[tuple[Any, bool]]:
    """Each type that has such a feature, and whether it is one of edges."""
    if isinstance(features, FeatureStore):
        return [(group, table.per_edge) for (group, own), table in features._tables.items() if own == name]
    groups = [attr.group_name for attr in features.get_all_tensor_attrs() if attr.attr_name == name]
    # In a homogeneous graph, PyG takes any name but "time" for the edges'.
    return [(group, isinstance(group, tuple) or (group is None and name != "time")) for group in groups]


def _on_host(times: dict[Any, Any]) -> dict[Any, Tensor]:
    return {key: as_tensor(own).cpu() for key, own in times.items()}

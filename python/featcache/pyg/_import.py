import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from featcache import _native, errors
from featcache._arguments import DTypeLike, dtype_name
from featcache._dataset import Dataset
from featcache._exchange import Call
from featcache._features import Path
from featcache._hetero_dataset import HeteroDataset
from featcache.torch._tensors import as_tensor

#: The attributes that may hold each input, the usual one first.
_ATTRIBUTES = {
    "edges": ["edge_index"],
    "features": ["x"],
    "labels": ["y"],
    "train": ["train_mask", "train_idx"],
    "valid": ["val_mask", "valid_mask", "val_idx", "valid_idx"],
    "test": ["test_mask", "test_idx"],
}


def _has_numbers(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def _with_one_type(data: Any) -> Any:
    typed = HeteroData()
    typed["node"].num_nodes = data.num_nodes
    for name, value in data:
        typed[("node", "to", "node") if data.is_edge_attr(name) and not name.endswith("_idx") else "node"][name] = value
    return typed


def _typed_inputs(data: Any, time_attr: str | None) -> Iterator[tuple[tuple[Sequence[str], str, str], Tensor]]:
    """Each array, after its type, its role and its name."""
    roles = {name: role for role, names in _ATTRIBUTES.items() for name in names}
    if time_attr is not None:
        if not any(_has_numbers(store.get(time_attr)) for store in [*data.node_stores, *data.edge_stores]):
            raise errors.ValueError(f"time_attr is {time_attr!r}, but no nodes or edges have such an array of numbers")
        roles[time_attr] = "times"
    for store in [*data.node_stores, *data.edge_stores]:
        is_of_edges = isinstance(store._key, tuple)
        if is_of_edges and "edge_index" not in store:
            raise errors.ValueError(f"the edges {store._key} have no edge_index")
        count = store.edge_index.shape[1] if is_of_edges else store.num_nodes
        for name, value in store.items():
            if _has_numbers(value) and (name in roles or (value.shape[:1] == (count,) and name != "edge_label_index")):
                yield (
                    (store._key if is_of_edges else [store._key], roles.get(name, "features"), name),
                    as_tensor(value).cpu(),
                )
            elif name != "num_nodes":
                warnings.warn(
                    f"{name} of {store._key} was left out, as it is no array of numbers with a row for each",
                    stacklevel=4,
                )


def import_data(
    data: Any,
    folder: Path,
    *,
    dtype: DTypeLike = None,
    undirected: bool = False,
    split: int | None = None,
    force: bool = False,
    time_attr: str | None = None,
) -> Any:
    """Writes a graph as a dataset, and opens it. Options are `featcache import`'s.

    Of a `Data` it takes edge_index, x, y and the masks, and gives a `Dataset`. Of a `HeteroData` it takes every array
    with a row for each node or edge, and gives a `HeteroDataset`; `undirected` then adds a reverse of each relation.
    So it does for a `Data` with `time_attr`, which names the times; its types are "node" and ("node", "to", "node").
    """
    if isinstance(data, Data) and time_attr is not None:
        data = _with_one_type(data)
    if isinstance(data, HeteroData):
        call = Call(None)
        typed = [(*about, call.array(rows)) for about, rows in _typed_inputs(data, time_attr)]
        counts = {store._key: store.num_nodes for store in data.node_stores}
        if uncounted := [name for name, count in counts.items() if count is None]:
            raise errors.ValueError(f"the nodes {uncounted[0]!r} have no attribute to count them by; set num_nodes")
        _native.import_typed_arrays(folder, counts, typed, dtype_name(dtype), undirected, split, force)
        return HeteroDataset.open(folder)
    if not isinstance(data, Data):
        raise TypeError(f"expected a torch_geometric.data.Data, not {type(data).__name__}")
    if data.edge_index is None:
        raise errors.ValueError("the graph has no edge_index")
    tensors = {
        role: as_tensor(data[name]).cpu()
        for role, names in _ATTRIBUTES.items()
        for name in reversed(names)
        if name in data
    }
    for role, name in (("features", "x"), ("labels", "y")):
        if role in tensors and (shape := tuple(tensors[role].shape))[:1] != (data.num_nodes,):
            raise errors.ValueError(f"{name} has the shape {shape}, but the graph has {data.num_nodes} nodes")
    call = Call(None)
    arrays = [(role, call.array(tensor)) for role, tensor in tensors.items()]
    _native.import_arrays(folder, arrays, data.num_nodes, dtype_name(dtype), undirected, split, force)
    return Dataset.open(folder)

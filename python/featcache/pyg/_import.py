from typing import Any

from torch_geometric.data import Data, HeteroData

from featcache import _native, errors
from featcache._arguments import DTypeLike, dtype_name
from featcache._dataset import Dataset
from featcache._exchange import Call
from featcache._features import Path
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


def import_data(
    data: Any,
    folder: Path,
    *,
    dtype: DTypeLike = None,
    undirected: bool = False,
    split: int | None = None,
    force: bool = False,
) -> Dataset:
    """Writes a `Data`'s edge_index, x, y and masks as a dataset, and opens it. Options are `featcache import`'s."""
    if isinstance(data, HeteroData):
        raise errors.ValueError(
            f"the graph is heterogeneous ({data.node_types}, {data.edge_types}), but a dataset has one type of node "
            "and of edge"
        )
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

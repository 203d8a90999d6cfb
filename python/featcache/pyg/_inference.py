"""A stock PyG model's output for every node, a layer at a time, with each layer's output on the disk."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.models.basic_gnn import BasicGNN

from featcache import _native, errors
from featcache._arguments import capacity_text, path_text
from featcache._exchange import ArrayLike
from featcache._features import DiskFeature, Feature, Path, native_feature
from featcache._graphs import Graph
from featcache.pyg._layers import Edges, layer_rows, require_local
from featcache.pyg._passes import Passes, Rows
from featcache.torch._tensors import as_tensor, require_type

_LEAST_MEMORY = 1 << 20


def inference(
    model: Any,
    graph: Graph,
    x: Feature,
    file: Path,
    *,
    edge_weight: ArrayLike | None = None,
    edge_attr: ArrayLike | None = None,
    memory: int | str = "1GiB",
) -> DiskFeature:
    """Writes `model(x, edge_index)` for the whole graph to a .npy file, and opens that.

    The model is PyG's GCN, GraphSAGE, GIN, GAT, PNA or EdgeCNN. It runs where its parameters lie, as in `eval()`.
    Hidden layers go to a temporary folder beside the file. `memory` is about the most that rows take at once.
    """
    require_type(graph, Graph)
    _require_stock(model)
    if not native_feature(x).num_rows == graph.num_nodes == graph.num_sources:
        raise errors.ValueError(
            f"x has {x.num_rows} rows, but the graph has {graph.num_sources} sources and {graph.num_nodes} destinations"
        )
    if len(x.row_shape) != 1:
        raise errors.ValueError(f"x must have rows of one dimension, not {x.row_shape}")
    target = path_text(file)
    if os.path.exists(target) and any(os.path.exists(own) and os.path.samefile(own, target) for own in x._table.files):
        raise errors.ValueError(f"{target} holds x, which would be lost; choose another path")
    budget = _native.capacity_bytes(capacity_text(memory), graph.num_nodes * x.row_shape[0] * 4)
    if budget < _LEAST_MEMORY:
        raise errors.ValueError(f"the memory is {budget} bytes, but must be at least 1 MiB")
    edges = Edges(
        graph.to("cpu") if graph.device.startswith("cuda") else graph,
        _per_edge(edge_weight, graph, "edge_weight", model.supports_edge_weight),
        _per_edge(edge_attr, graph, "edge_attr", model.supports_edge_attr),
    )

    modes = [(module, module.training) for module in model.modules()]
    parameter = next(model.parameters())
    beside = os.path.dirname(os.path.abspath(target))
    if not os.path.isdir(beside):
        raise errors.IoError(f"cannot create {target}: there is no folder {beside}")
    if os.path.exists(target) and not os.path.isfile(target):
        raise errors.IoError(f"cannot create {target}: it exists, and is not a regular file")
    try:
        model.eval()
        with torch.no_grad(), tempfile.TemporaryDirectory(prefix=".featcache-partial-", dir=beside) as folder:
            passes = Passes(graph.num_nodes, folder, budget, parameter.device, parameter.dtype)
            return _run_layers(model, edges, x, passes, target)
    finally:
        for module, training in modes:
            module.training = training


def _require_stock(model: Any) -> None:
    if not isinstance(model, BasicGNN) or type(model).forward is not BasicGNN.forward:
        raise errors.ValueError(
            f"{type(model).__name__} is not one of PyG's GCN, GraphSAGE, GIN, GAT, PNA and EdgeCNN; write its layers "
            "with featcache.propagate, a Loader and a RowWriter"
        )
    for conv in model.convs:
        require_local(conv)
    # GIN and EdgeCNN also have norms within their layers' MLPs.
    mlps = [part for part in model.modules() if isinstance(part, pyg.MLP)]
    for norm in (norm for owner in (model, *mlps) for norm in owner.norms):
        if not _works_row_by_row(norm):
            raise errors.ValueError(
                f"{norm} takes its statistics from all nodes at once, which inference a piece at a time cannot do; use "
                'a BatchNorm that tracks them, or a LayerNorm with mode="node"'
            )


def _works_row_by_row(norm: torch.nn.Module) -> bool:
    """In eval mode."""
    if isinstance(norm, pyg.BatchNorm):
        return _works_row_by_row(norm.module)
    if isinstance(norm, torch.nn.BatchNorm1d):
        return norm.track_running_stats
    if isinstance(norm, pyg.LayerNorm):
        return bool(norm.mode == "node")
    return isinstance(norm, torch.nn.Identity | torch.nn.LayerNorm)


def _per_edge(values: ArrayLike | None, graph: Graph, name: str, is_supported: bool) -> Tensor | None:
    if values is None:
        return None
    if not is_supported:
        raise errors.ValueError(f"this model takes no {name}")
    tensor = as_tensor(values).detach().cpu()
    if tensor.shape[:1] != (graph.num_edges,) or (name == "edge_weight" and tensor.dim() != 1):
        raise errors.ValueError(
            f"{name} has the shape {tuple(tensor.shape)}, but the graph has {graph.num_edges} edges"
        )
    return tensor


def _run_layers(model: Any, edges: Edges, x: Feature, passes: Passes, file: str) -> DiskFeature:
    last = model.num_layers - 1
    hidden: list[Feature] = []
    for layer, conv in enumerate(model.convs):
        rows = layer_rows(conv, edges, hidden[-1] if hidden else x, passes)
        if layer == last and model.jk_mode is None:
            return passes.write(rows, file)
        hidden.append(passes.write(_mapped(rows, partial(_activate, model, layer))))
        if not hasattr(model, "jk"):  # Jumping knowledge needs every layer's output in the end.
            del hidden[:-1]  # An open file keeps its room on the disk.
        passes.keep_only(hidden)

    def jump(_: Tensor, *layers: Tensor) -> Tensor:
        joined = model.jk(list(layers)) if hasattr(model, "jk") else layers[0]
        return model.lin(joined)  # type: ignore[no-any-return]

    return passes.write(passes.rows_of(jump, hidden, model.out_channels), file)


def _mapped(rows: Rows, function: Callable[[Tensor], Tensor]) -> Rows:
    return ((ids, function(piece)) for ids, piece in rows)


def _activate(model: Any, layer: int, rows: Tensor) -> Tensor:
    steps = [model.act, model.norms[layer]] if model.act_first else [model.norms[layer], model.act]
    for step in steps:
        rows = rows if step is None else step(rows)
    return rows

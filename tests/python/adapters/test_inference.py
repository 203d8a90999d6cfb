import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GAT, GCN, GIN, PNA, EdgeCNN, GraphSAGE, GRUAggregation, QuantileAggregation

import featcache as fc
import featcache.pyg as fcg

PNA_OPTIONS = {"aggregators": ["mean", "max"], "scalers": ["identity", "amplification"], "deg": torch.tensor([1, 5, 9])}
MODELS = [
    (GraphSAGE, {}),
    (GraphSAGE, {"aggr": "max", "project": True, "normalize": True, "norm": "batch_norm", "jk": "cat"}),
    (GraphSAGE, {"aggr": "sum", "root_weight": False, "bias": False, "act_first": True, "jk": "last"}),
    (GraphSAGE, {"aggr": ["mean", "min"], "jk": "lstm"}),
    (GraphSAGE, {"aggr": ["var", "softmax", "powermean", "variance_preserving"]}),
    (GCN, {"dropout": 0.5}),
    (GCN, {"improved": True, "norm": "layer_norm", "norm_kwargs": {"mode": "node"}, "jk": "max"}),
    (GCN, {"add_self_loops": False}),
    (GCN, {"normalize": False, "add_self_loops": False, "aggr": "max"}),
    (GIN, {"train_eps": True, "eps": 0.3, "norm": "batch_norm"}),
    (GAT, {"heads": 2}),
    (GAT, {"v2": True, "edge_dim": 3}),
    (PNA, PNA_OPTIONS),
    (EdgeCNN, {}),
]


@pytest.fixture
def edges(edges):
    """With some loops, and two of them on one node."""
    edges[:, :5] = torch.tensor([3, 3, 8, 9, 200])
    return edges


@pytest.mark.parametrize(("kind", "options"), MODELS, ids=lambda part: getattr(part, "__name__", None))
def test_inference_equals_the_model_on_the_whole_graph(kind, options, graph, edges, file, table, tmp_path, device):
    model = kind(12, 16, 3, 6, **options)
    x = torch.from_numpy(table)
    per_edge = [{}]
    if kind is GCN:
        per_edge.append({"edge_weight": torch.rand(4000) + 0.1})
    if "edge_dim" in options:
        per_edge = [{"edge_attr": torch.randn(4000, 3)}]
    for values in per_edge:
        model.cpu().train()(x, edges, **values)  # A BatchNorm gets statistics of its own.
        with torch.no_grad():
            expected = model.eval()(x, edges, **values)
        rows = fc.DiskFeature(file)
        result = fcg.inference(model.train().to(device), graph, rows, tmp_path / "out.npy", memory="1MiB", **values)
        assert_close(torch.from_numpy(np.load(tmp_path / "out.npy")), expected, rtol=1e-4, atol=1e-4)
        assert result.shape == (500, 6)
        assert all(module.training for module in model.modules())
        assert sorted(os.listdir(tmp_path)) == ["out.npy", "table.npy"]


@pytest.mark.parametrize("kind", [GraphSAGE, GIN, GAT])
def test_inference_takes_any_rows_and_graph(kind, graph, edges, table, tmp_path):
    fc.quantize(fc.MemoryFeature(table), tmp_path / "small.npy", "int4")
    model = kind(12, 16, 2).eval()
    for rows in (
        fc.HostCache(fc.DiskFeature(tmp_path / "small.npy"), "10%"),
        fc.MemoryFeature(table.astype(np.float16)),
        fc.MemoryFeature((table > 0).astype(np.uint8)),
    ):
        expected = model(torch.from_numpy(np.asarray(rows)).float(), edges)
        result = fcg.inference(model, graph, rows, tmp_path / "out.npy")
        assert_close(torch.from_numpy(np.asarray(result)), expected, rtol=1e-4, atol=1e-4)
    nothing = fc.Graph.from_pairs(edges[:, :0], 0)
    assert fcg.inference(model, nothing, fc.MemoryFeature(table[:0]), tmp_path / "out.npy").shape == (0, 16)


def test_a_finished_layer_frees_its_room_on_the_disk(graph, file, tmp_path):
    def count_tables(*_):
        links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
        counts.append(sum(".featcache-partial-" in link for link in links))

    model, counts = GraphSAGE(12, 12, 7), []
    for conv in model.convs:
        conv.lin_r.register_forward_hook(count_tables)
    fcg.inference(model, graph, fc.DiskFeature(file), tmp_path / "out.npy")
    assert len(counts) == 7 and max(counts) <= 3


class OwnForward(GraphSAGE):
    def forward(self, x, edge_index):
        return -super().forward(x, edge_index)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: torch.nn.Linear(12, 4), {}, "Linear is not one of PyG's"),
        (lambda: OwnForward(12, 4, 2), {}, "OwnForward is not one of PyG's"),
        (lambda: GCN(12, 4, 2, norm="graph_norm"), {}, "all nodes at once"),
        (lambda: GCN(12, 4, 2, norm="layer_norm"), {}, "all nodes at once"),
        (lambda: GIN(12, 4, 1, norm="layer_norm"), {}, "all nodes at once"),
        (lambda: EdgeCNN(12, 4, 1, norm="instance_norm"), {}, "all nodes at once"),
        (lambda: GraphSAGE(12, 4, 1, aggr="lstm"), {}, "LSTMAggregation may give"),
        (lambda: GraphSAGE(12, 12, 1, aggr=["mean", GRUAggregation(12, 12)]), {}, "GRUAggregation may give"),
        (lambda: GraphSAGE(12, 4, 1, aggr="median"), {}, "MedianAggregation may give"),
        (lambda: GraphSAGE(12, 4, 1, aggr=QuantileAggregation(0.3, "nearest")), {}, "QuantileAggregation may give"),
        (lambda: GCN(12, 4, 2, flow="target_to_source"), {}, "reverse the graph"),
        (lambda: GCN(12, 4, 2, aggr="mean"), {}, "only if it sums"),
        (lambda: GCN(12, 4, 2), {"edge_weight": torch.ones(7)}, "4000 edges"),
        (lambda: GraphSAGE(12, 4, 2), {"edge_weight": torch.ones(4000)}, "takes no edge_weight"),
        (lambda: GraphSAGE(12, 4, 2), {"memory": 100}, "at least 1 MiB"),
    ],
)
def test_what_inference_cannot_match_is_refused(model, options, message, graph, file, tmp_path):
    with pytest.raises(fc.errors.ValueError, match=message):
        fcg.inference(model(), graph, fc.DiskFeature(file), tmp_path / "out.npy", **options)
    assert os.listdir(tmp_path) == ["table.npy"]


def test_inference_refuses_a_bad_path_before_any_work(graph, file):
    with pytest.raises(fc.IoError, match="not a regular file"):
        fcg.inference(GraphSAGE(5, 4, 2), graph, fc.DiskFeature(file), file.parent)
    with pytest.raises(ValueError, match="would be lost"):
        fcg.inference(GraphSAGE(12, 4, 2), graph, fc.DiskFeature(file), file)

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import featcache as fc
import featcache.graphbolt as gb
import featcache.torch as fct

dgl = pytest.importorskip("dgl")


def batches(module, graph, store, workers=0, **keys):
    """The same program, for either module."""
    edge_ids = {module.ORIGINAL_EDGE_ID: torch.tensor(np.array(graph.edge_ids)).long()}
    csc = module.fused_csc_sampling_graph(graph.indptr, graph.indices, edge_attributes=edge_ids)
    pipeline = module.ItemSampler(module.ItemSet(torch.arange(200), names="seeds"), batch_size=50)
    pipeline = pipeline.sample_neighbor(csc, [-1, -1]).fetch_feature(store, **keys).copy_to("cpu")
    return sorted(module.DataLoader(pipeline, num_workers=workers), key=lambda batch: int(batch.seeds[0]))


@pytest.mark.parametrize("workers", [0, 2])
def test_graphbolts_loader_gives_the_same_batches_as_with_its_own_features(workers, graph, file, table):
    weights, keys = torch.randn(4000, 2), {"node_feature_keys": ["x"], "edge_feature_keys": ["w"]}
    ours = gb.cpu_cached_feature(
        {("node", None, "x"): gb.DiskBasedFeature(file), ("edge", None, "w"): gb.TorchBasedFeature(weights)}, 20000
    )
    assert all(isinstance(feature, dgl.graphbolt.Feature) for feature in ours.values())
    theirs = dict(zip(ours, map(dgl.graphbolt.TorchBasedFeature, (torch.from_numpy(table), weights)), strict=True))
    found = batches(gb, graph, gb.BasicFeatureStore(ours), workers, **keys)
    expected = batches(dgl.graphbolt, graph, dgl.graphbolt.BasicFeatureStore(theirs), **keys)
    assert len(found) == 4
    for batch, other in zip(found, expected, strict=True):
        assert_close(
            [batch.node_features, batch.edge_features], [other.node_features, other.edge_features], rtol=0, atol=0
        )
    assert ours["node", None, "x"].miss_rate < 1


def test_a_feature_of_graphbolts_own_is_cached_and_updated_through_its_store(table):
    theirs = dgl.graphbolt.TorchBasedFeature(torch.from_numpy(table), {"unit": "m"})
    store, ids = gb.BasicFeatureStore({("node", None, "x"): gb.cpu_cached_feature(theirs, 4096)}), torch.tensor([3, 4])
    assert (store.size("node", None, "x"), store.metadata("node", None, "x")) == ((12,), {"unit": "m"})
    assert torch.equal(store.read("node", None, "x", ids), theirs.read(ids))
    store.update("node", None, "x", torch.ones(2, 12), ids)
    assert store.read("node", None, "x", ids).tolist() == theirs.read(ids).tolist() == [[1] * 12] * 2
    store.update("node", None, "x", torch.zeros(5, 1))
    assert store.read("node", None, "x", ids).tolist() == theirs.read(ids).tolist() == [[0]] * 2


def test_layers_and_their_gradients_equal_dgls(edges):
    graph = fc.add_self_loops(fc.Graph.from_pairs(edges, 500))
    theirs = dgl.graph(tuple(fct.edge_index(graph)))
    x = torch.randn(500, 6, dtype=torch.float64, requires_grad=True)
    w = torch.rand(4500, dtype=torch.float64, requires_grad=True)
    gcn, sage = dgl.nn.GraphConv(6, 4).double(), dgl.nn.SAGEConv(6, 4, "mean").double()
    attention = dgl.nn.DotGatConv(6, 4, 2).double()
    heads = attention.fc(x).view(500, 2, 4)
    parts = dgl.batch([dgl.graph(([], []), num_nodes=count) for count in (100, 1, 399)])
    groups = fc.Segments.from_ids(torch.repeat_interleave(parts.batch_num_nodes()))
    pairs = [
        (fct.spmm(graph, x @ gcn.weight, weights=fct.gcn_norm(graph, dtype=x.dtype)) + gcn.bias, gcn(theirs, x)),
        (sage.fc_neigh(fct.spmm(graph, x, "mean", w)) + sage.fc_self(x), sage(theirs, x, w[:, None])),
        (
            fct.spmm(graph, heads, weights=fct.edge_softmax(graph, fct.sddmm(graph, heads, heads) / 2)),
            attention(theirs, x),
        ),
        (fct.spmm(graph, x, "max", w), dgl.ops.u_mul_e_max(theirs, x, w[:, None])),
        (fct.gcn_norm(graph, w), dgl.nn.EdgeWeightNorm("both")(theirs, w)),
        (fct.readout(groups, x, "mean"), dgl.nn.AvgPooling()(parts, x)),
        (fct.readout(groups, x, "max"), dgl.nn.MaxPooling()(parts, x)),
    ]
    for results in pairs:
        grad = torch.randn_like(results[0])
        assert_close(*results)
        assert_close(*(torch.autograd.grad(y, [x, w], grad, materialize_grads=True) for y in results))

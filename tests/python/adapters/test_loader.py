import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv

import featcache as fc
import featcache.torch as fct


@pytest.mark.parametrize("id_type", [np.int32, np.int64])
def test_batches_are_tensors_whatever_the_inputs_are(id_type, edges, file, table, cached, device):
    graph = fc.Graph.from_pairs(edges.numpy().astype(id_type), 500)
    loader = fct.Loader(graph, cached(fc.DiskFeature(file)), range(100), [3, 2], 32, labels=np.arange(500) % 7)
    batches = [batch.to("cpu") for batch in loader]
    assert len(batches) == len(loader) == 4
    assert sorted(torch.cat([batch.seeds for batch in batches]).tolist()) == list(range(100))
    for batch in batches:
        assert batch.input_nodes.dtype == batch.seeds.dtype == torch.int64
        assert torch.equal(batch.x, torch.from_numpy(table)[batch.input_nodes])
        assert torch.equal(batch.y, batch.seeds % 7)
        assert batch.aggregated is None


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_an_aggregated_first_layer_equals_pygs_on_the_gathered_rows(reduce, graph, file, cached, device):
    rows, layer = cached(fc.DiskFeature(file)), SAGEConv(12, 5, aggr=reduce).to(device)
    plain, fused = (
        fct.Loader(graph, rows, range(470, 500), [3, 2], 16, seed=4, aggregate=how) for how in (None, reduce)
    )
    for whole, batch in zip(plain, fused, strict=True):
        block = whole.blocks[0]
        expected = layer((whole.x, whole.x[: block.num_nodes]), fct.edge_index(block))
        assert_close(layer.lin_l(batch.aggregated) + layer.lin_r(batch.x), expected)


def test_torchs_seed_decides_the_batches_and_a_mask_names_seeds(graph, table):
    def epoch():
        loader = fct.Loader(graph, fc.MemoryFeature(table), torch.arange(500) % 5 == 0, [3], 100)
        (batch,) = loader
        assert sorted(batch.seeds.tolist()) == list(range(0, 500, 5))
        return batch.input_nodes.tolist()

    first, second = epoch(), epoch()
    torch.manual_seed(0)
    assert epoch() == first != second


def test_seed_edges_come_with_pairs_that_index_the_output(graph, edges, table):
    sampling = fc.Sampling(negatives=2)
    (batch,) = fct.Loader(graph, fc.MemoryFeature(table), edges[:, :20], [2], shuffle=False, sampling=sampling)
    assert batch.pairs.shape == (2, 60)
    assert torch.equal(batch.seeds[batch.pairs[:, :20]], edges[:, :20])


def test_a_bad_aggregation_or_mask_is_refused_at_once(graph, table):
    with pytest.raises(ValueError, match="'median', but must be one of"):
        fct.Loader(graph, fc.MemoryFeature(table), [0], [2], aggregate="median")
    with pytest.raises(IndexError, match="the mask has the shape"):
        fct.Loader(graph, fc.MemoryFeature(table), np.ones(499, bool), [2])
    with pytest.raises(ValueError, match="no first layer"):
        fct.Loader(graph, fc.MemoryFeature(table), [0], [], aggregate="sum")


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_disk_feature_or_a_shared_cache_is_read_in_a_data_loaders_workers(method, cached, file, table):
    rows = fc.HostCache(fc.DiskFeature(file), "90%", shared=str(file)) if cached else fc.DiskFeature(file)
    rows.read([0])  # Its threads and its ring now exist in the parent.
    ids = torch.randperm(500).view(10, 50)
    loader = torch.utils.data.DataLoader(ids, None, num_workers=2, collate_fn=rows.read, multiprocessing_context=method)
    assert torch.equal(torch.stack(list(loader)), torch.from_numpy(table)[ids])


def test_a_list_of_bools_is_a_mask(graph, table):
    (batch,) = fct.Loader(graph, fc.MemoryFeature(table), [node % 200 == 7 for node in range(500)], [2])
    assert sorted(batch.seeds.tolist()) == [7, 207, 407]


@pytest.fixture
def edge_table():
    return torch.randn(4000, 3)


@pytest.fixture
def store(file, table, edge_table, tmp_path, device):
    np.save(tmp_path / "edges.npy", edge_table)
    features = {
        ("node", None, "x"): fc.DiskFeature(file),
        ("node", None, "year"): fc.MemoryFeature(torch.arange(500)),
        ("edge", None, "w"): fc.DiskFeature(tmp_path / "edges.npy"),
    }
    return fc.FeatureStore(features, host_cache="30%", gpu_cache=None if device == "cpu" else "10%")


@pytest.mark.parametrize("aggregate", [None, "mean"])
def test_a_store_gives_each_named_feature_as_tensors(aggregate, graph, edges, store, table, edge_table):
    for batch in (batch.to("cpu") for batch in fct.Loader(graph, store, range(100), [3, 2], 32, aggregate=aggregate)):
        rows = torch.from_numpy(table)[batch.input_nodes]
        assert torch.equal(batch.x, rows[: batch.blocks[0].num_nodes] if aggregate else rows)
        assert torch.equal(batch.node_features["x"], batch.x)
        assert torch.equal(batch.node_features["year"], batch.input_nodes)
        for block, ids, features in zip(batch.blocks, batch.edge_ids, batch.edge_features, strict=True):
            assert torch.equal(edges[:, ids], batch.input_nodes[fct.edge_index(block)])
            assert torch.equal(features["w"], edge_table[ids])
        if aggregate:
            assert_close(batch.aggregated, fct.spmm(batch.blocks[0], rows, "mean"))


def test_without_features_or_an_x_there_is_nothing_to_aggregate(graph, store):
    (batch,) = fct.Loader(graph, None, range(10), [3])
    assert (batch.x, batch.node_features, batch.seeds.dtype) == (None, {}, torch.int64)
    (batch,) = fct.Loader(graph, store, range(10), [3], edge_features=["w"])
    assert (batch.x, batch.node_features, list(batch.edge_features[0])) == (None, {}, ["w"])
    for features, options in [(None, {}), (store, {"node_features": ["year"]})]:
        with pytest.raises(ValueError, match="no rows to aggregate"):
            fct.Loader(graph, features, range(10), [3], aggregate="sum", **options)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_per_edge_rows_reduce_as_torchs_scatter_does_and_carry_gradients(reduce, graph, edges, edge_table, device):
    rows, same = (edge_table.to(device, copy=True).requires_grad_() for _ in range(2))
    index = edges[1].to(device)[:, None].expand(-1, 3)
    how = "amax" if reduce == "max" else reduce
    expected = same.new_zeros(500, 3).scatter_reduce(0, index, same, how, include_self=False)
    result = fct.spmm(graph.to(device), rows, reduce, per_edge=True)
    grad = torch.randn_like(result)
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(y, x, grad) for y, x in [(result, rows), (expected, same)]))

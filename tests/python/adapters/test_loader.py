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
def test_a_disk_feature_is_read_in_a_data_loaders_workers(method, file, table):
    rows = fc.DiskFeature(file)
    rows.read([0])  # Its threads and its ring now exist in the parent.
    ids = torch.randperm(500).view(10, 50)
    loader = torch.utils.data.DataLoader(ids, None, num_workers=2, collate_fn=rows.read, multiprocessing_context=method)
    assert torch.equal(torch.stack(list(loader)), torch.from_numpy(table)[ids])


def test_a_list_of_bools_is_a_mask(graph, table):
    (batch,) = fct.Loader(graph, fc.MemoryFeature(table), [node % 200 == 7 for node in range(500)], [2])
    assert sorted(batch.seeds.tolist()) == [7, 207, 407]

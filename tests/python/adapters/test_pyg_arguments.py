"""Forms of arguments that PyG accepts."""

import numpy as np
import pytest
import torch
import torch_geometric
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import neighbor_sampler

import featcache as fc
import featcache.graphbolt as gb
import featcache.pyg as fcg
import featcache.torch as fct


@pytest.fixture(params=["data", "stores"])
def typed(request):
    data = HeteroData()
    for name, count in {"a": 4, "b": 3, "lonely": 5}.items():
        data[name].x = torch.arange(count).float()[:, None]
    data["a", "to", "b"].edge_index = torch.tensor([[0, 1, 3], [0, 0, 2]])
    data["b", "likes", "a"].edge_index = torch.tensor([[2, 1], [3, 2]])
    if request.param == "data":
        return data
    graphs = {key: fc.Graph.from_pairs(data[key].edge_index, *data[key].size()[::-1]) for key in data.edge_types}
    return fcg.FeatureStore({(name, "x"): data[name].x for name in data.node_types}), fcg.GraphStore(graphs)


def test_seeds_may_be_a_list_and_fanouts_may_name_two_ends(typed):
    for fanouts in ({("a", "b"): [0], ("b", "a"): [-1]}, {"a__to__b": [0], "likes": [-1]}):
        (batch,) = fcg.NeighborLoader(typed, fanouts, ["a", torch.tensor([False, False, True, True])], batch_size=9)
        assert (batch["a"].n_id.tolist(), batch["b"].n_id.tolist()) == ([2, 3], [1, 2])
    with pytest.raises(ValueError, match="twice"):
        fcg.NeighborLoader(typed, {("b", "a"): [1], "likes": [2], ("a", "b"): [1]}, "a")


@pytest.mark.parametrize("name", [("b", "a"), ["b", "likes", "a"], (("b", "a"), None), [["b", "a"], [[2, 1], [3, 2]]]])
def test_seed_edges_may_name_their_type_in_any_of_pygs_ways(name, typed):
    (batch,) = fcg.LinkNeighborLoader(typed, [1], name, batch_size=9)
    sources, destinations = batch["b", "likes", "a"].edge_label_index
    pairs = zip(batch["b"].n_id[sources].tolist(), batch["a"].n_id[destinations].tolist(), strict=True)
    assert sorted(pairs) == [(1, 2), (2, 3)]


def test_a_type_without_edges_may_have_seeds(typed):
    (batch,) = fcg.LinkNeighborLoader(typed, [-1], (("a", "rates", "lonely"), torch.tensor([[3], [4]])))
    assert (batch["lonely"].x.tolist(), batch["b"].n_id.tolist()) == ([[4]], [2])
    (batch,) = fcg.NeighborLoader(typed, [1], "lonely", batch_size=9)
    assert batch["lonely"].n_id.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(IndexError, match="5 nodes"):
        list(fcg.NeighborLoader(typed, [1], ("lonely", [5])))


@pytest.mark.filterwarnings("ignore")
def test_pygs_temporal_loader_finds_sorted_edges_and_their_times(monkeypatch):
    """Only the draws, which need pyg-lib, are replaced."""
    monkeypatch.setattr(torch_geometric.typing, "WITH_EDGE_TIME_NEIGHBOR_SAMPLE", True)
    first_edge = torch_geometric.sampler.SamplerOutput(*map(torch.tensor, ([1, 3], [1], [0], [0])))
    monkeypatch.setattr(neighbor_sampler.NeighborSampler, "_sample", lambda *_, **__: first_edge)
    features = fcg.FeatureStore({"x": torch.arange(4.0), "edge_time": torch.tensor([5, 9])})
    graphs, edges = fcg.GraphStore(), torch.tensor([[3, 0], [1, 1]])
    graphs.put_edge_index(tuple(edges), None, "coo", is_sorted=True, size=(4, 4))
    seeds = torch.tensor([1])
    loader = torch_geometric.loader.NeighborLoader(
        (features, graphs), [1], seeds, input_time=torch.tensor([7]), time_attr="edge_time"
    )
    assert (loader.node_sampler.edge_time.tolist(), loader.node_sampler.row.tolist()) == ([5, 9], [3, 0])
    (batch,) = loader
    assert batch.x.tolist() == [1, 3] and "edge_time" not in batch
    (own,) = fcg.NeighborLoader((features, graphs), [-1], seeds)
    assert own.edge_time.tolist() == [5, 9]


def test_inference_from_the_disk_names_a_way_that_works(graph, edges, file, table):
    model, rows = torch_geometric.nn.GraphSAGE(12, 4, 2).eval(), fc.DiskFeature(file)
    stores = fcg.FeatureStore({"x": rows}), fcg.GraphStore(graph)
    for data in (stores, Data(x=rows, edge_index=edges)):
        with pytest.raises(ValueError, match="-1 as each layer's num_neighbors"):
            model.inference(fcg.NeighborLoader(data, [-1]))
    loader = fcg.NeighborLoader(stores, [-1, -1], batch_size=200)
    scores = torch.cat([model(batch.x, batch.edge_index)[: batch.batch_size] for batch in loader])
    torch.testing.assert_close(scores, model(torch.from_numpy(table), edges))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_no_adapter_takes_a_mask_of_bytes_for_ids(convert):
    graph, table = fc.Graph.from_edges([0, 3], [2, 3]), torch.ones(4, 1)
    stores = fcg.FeatureStore({"x": table}), fcg.GraphStore(graph)
    for call in (
        lambda ids: fct.Loader(graph, None, ids, [1]),
        lambda ids: fcg.NeighborLoader(stores, [1], ids),
        lambda ids: stores[0].get_tensor(None, "x", torch.as_tensor(ids)),
        lambda ids: stores[0].update_tensor(table, None, "x", ids),
        fct.Embedding(fc.MemoryFeature(table)),
        gb.TorchBasedFeature(table).read,
    ):
        with pytest.raises(ValueError, match=r"may be a mask|not uint8"):
            call(convert(np.array([0, 0, 1, 1], np.uint8)))

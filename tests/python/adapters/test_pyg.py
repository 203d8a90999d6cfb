import copy
import time
from collections import Counter

import numpy as np
import pytest
import torch
import torch_geometric
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NodeLoader
from torch_geometric.nn import GCN, GCNConv, GraphSAGE, HeteroConv, SAGEConv
from torch_geometric.sampler import NegativeSampling, NodeSamplerInput, NumNeighbors

import featcache as fc
import featcache.pyg as fcg

WRITES, CITES, WRITTEN_BY = ("author", "writes", "paper"), ("paper", "cites", "paper"), ("paper", "by", "author")


@pytest.fixture
def stores(graph, file, cached):
    return fcg.FeatureStore({"x": cached(fc.DiskFeature(file)), "y": np.arange(500) % 7}), fcg.GraphStore(graph)


@pytest.fixture
def papers(edges, table):
    data = HeteroData()
    data["paper"].x, data["author"].x = torch.from_numpy(table), torch.randn(40, 3)
    data[CITES].edge_index = edges
    data[WRITES].edge_index = torch.stack([torch.randint(38, (700,)), torch.randint(500, (700,))])
    data[WRITTEN_BY].edge_index = data[WRITES].edge_index.flip(0)
    return data


@pytest.fixture
def paper_stores(papers, file):
    features = {
        ("node", "paper", "x"): fc.DiskFeature(file),
        ("node", "author", "x"): fc.MemoryFeature(papers["author"].x),
    }
    graphs = fcg.GraphStore()
    for edge_type in papers.edge_types:
        graphs.put_edge_index(papers[edge_type].edge_index, edge_type, "coo", size=papers[edge_type].size())
    return fcg.FeatureStore(fc.FeatureStore(features, host_cache="8KiB")), graphs


def test_any_index_reads_and_updates_as_it_does_a_tensor(file, table, tmp_path, cached):
    store = fcg.FeatureStore({("paper", "x"): cached(fc.DiskFeature(file, tmp_path / "u"))})
    model = torch.from_numpy(table)
    square = torch.tensor([[4, 1], [9, 7]])
    for index in (
        None,
        3,
        [5, 2],
        [],
        slice(10, 30, 3),
        slice(-2, None),
        slice(5, 2),
        square,
        square.T,
        model[:, 0] > 1,
    ):
        rows = slice(None) if index is None else index
        assert torch.equal(store["paper", "x", index].cpu(), model[rows])
        assert store.get_tensor_size("paper", "x", index) == model[rows].shape
        model[rows] += 1
        assert store.update_tensor(model[rows], "paper", "x", index)
    assert torch.equal(store.view("paper", "x")().cpu(), model)
    store["paper", "x", torch.tensor([1])] = torch.zeros(1, 12)
    assert store.get_tensor("paper", "x", 1).tolist() == [0] * 12


def test_tables_are_added_and_removed_and_a_refusal_loses_nothing(stores, table):
    store = stores[0]
    store.put_tensor(torch.ones(500, 2), None, "z", torch.arange(500))
    store.get_all_tensor_attrs()[0].index = 7
    assert [(attr.attr_name, attr.is_set("index")) for attr in store.get_all_tensor_attrs()] == [
        (n, False) for n in "xyz"
    ]
    assert store.remove_tensor(None, "z", None)
    assert not store.remove_tensor(None, "z", None)
    assert store.get_tensor_size(None, "z") is None
    for error, message, call in [
        (KeyError, "no feature", lambda: store.get_tensor(None, "z", 0)),
        (ValueError, "give all", lambda: store.put_tensor(torch.ones(2), None, "z", [7, 9])),
        (ValueError, "without a folder", lambda: store.update_tensor(table, None, "x", None)),
        (ValueError, r"need \(2,\)", lambda: store.update_tensor(torch.ones(3), None, "y", [0, 1])),
        (IndexError, "500", lambda: store.get_tensor(None, "x", [500])),
        (IndexError, "mask", lambda: store.get_tensor(None, "x", [True])),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert np.array_equal(store.get_tensor(None, "x", None).cpu(), table)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_every_layout_comes_back_and_converts(layout, graph, edges):
    source = fcg.GraphStore(graph)
    assert torch.equal(torch.stack(source.coo()[:2]), edges)
    *given, order = getattr(source, layout)()
    store = fcg.GraphStore()
    store.put_edge_index(given, None, layout, size=(500, 500))
    assert_close(store.get_edge_index(None, layout), given)
    assert torch.equal(torch.stack(store.coo()[:2]), edges if order is None else edges[:, order])
    assert store.remove_edge_index(None, layout)
    assert store.get_all_edge_attrs() == []


def test_bad_edges_are_refused():
    store = fcg.GraphStore()
    with pytest.raises(ValueError, match="offsets must ascend"):
        store.put_edge_index(([0, 1], [0, 2, 1, 2]), None, "csc")
    with pytest.raises(IndexError, match="7"):
        store.put_edge_index(([7], [0]), None, "coo", size=(3, 3))
    store.put_edge_index(([0], [4]), WRITES, "coo")
    store.put_edge_index(([0], [2]), CITES, "coo")
    with pytest.raises(ValueError, match="3 nodes of type 'paper', but others give 5"):
        fcg.NeighborSampler(store, [1])


@pytest.mark.parametrize("replace", [False, True])
def test_each_node_is_expanded_once_in_the_hop_after_it_is_found(replace, stores, edges, table):
    fanouts, degrees = [3, 2, 4], edges[1].bincount(minlength=500)
    for batch in fcg.NeighborLoader(stores, fanouts, np.arange(470, 500), batch_size=8, replace=replace):
        batch = batch.cpu()
        assert torch.equal(batch.n_id[: batch.batch_size], 470 + batch.input_id)
        assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
        assert torch.equal(batch.x, torch.from_numpy(table)[batch.n_id])
        assert torch.equal(batch.y, batch.n_id % 7)
        assert len(batch.n_id.unique()) == batch.num_nodes
        assert replace or len(batch.e_id.unique()) == batch.num_edges
        hop_of = torch.repeat_interleave(torch.tensor(batch.num_sampled_nodes))
        wanted, degree = torch.tensor([*fanouts, 0])[hop_of], degrees[batch.n_id]
        drawn = batch.edge_index[1].bincount(minlength=batch.num_nodes)
        assert torch.equal(drawn, wanted * (degree > 0) if replace else wanted.minimum(degree))
        assert torch.equal(hop_of[batch.edge_index[1]], torch.repeat_interleave(torch.tensor(batch.num_sampled_edges)))
        assert set(batch.edge_index[0].tolist()) >= set(range(batch.batch_size, batch.num_nodes))


def test_draws_follow_the_weights_and_torchs_seed():
    sampler = fcg.NeighborSampler(fc.Graph.from_edges([1, 2, 3], [0, 0, 0]), [1], weights=torch.tensor([1.0, 0, 3]))

    def draws():
        torch.manual_seed(3)
        return [int(sampler.sample_from_nodes(NodeSamplerInput(None, torch.tensor([0]))).node[1]) for _ in range(400)]

    assert draws() == draws()
    counts = Counter(draws())
    assert counts.keys() == {1, 3}
    assert abs(counts[3] - 300) < 5 * 8.7


def test_with_all_neighbours_stock_layers_give_the_whole_graphs_result(stores, edges, table, device):
    x, edges = torch.from_numpy(table).to(device), edges.to(device)
    sage, gcn = GraphSAGE(12, 8, 2).to(device), GCNConv(12, 8).to(device)
    sampler = fcg.NeighborSampler(stores, [-1, -1])
    for batch in NodeLoader(stores, sampler, input_nodes=torch.arange(480, 500), batch_size=8):
        batch, size = batch.to(device), batch.batch_size
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        assert_close(sage(batch.x, batch.edge_index, **hops)[:size], sage(x, edges)[batch.n_id[:size]])
        assert_close(gcn(batch.x, batch.edge_index)[:size], gcn(x, edges)[batch.n_id[:size]])


def test_a_heterogeneous_model_gives_the_whole_graphs_result(papers, paper_stores):
    layers = [HeteroConv({edge_type: SAGEConv((-1, -1), 4) for edge_type in papers.edge_types}) for _ in range(2)]

    def model(data):
        return layers[1](layers[0](data.x_dict, data.edge_index_dict), data.edge_index_dict)["author"]

    for source in (paper_stores, papers):
        batches = list(fcg.NeighborLoader(source, [-1, -1], "author", batch_size=16))
        assert_close(torch.cat([model(batch)[: batch["author"].batch_size] for batch in batches]), model(papers))


def test_each_edge_type_has_its_own_fanouts(papers, paper_stores):
    fanouts = {CITES: [2, 0], WRITES: [0, 1], WRITTEN_BY: [5, 5]}
    (batch,) = fcg.NeighborLoader(paper_stores, fanouts, ("paper", [3, 4]), batch_size=2)
    assert batch[CITES].num_sampled_edges == [4, 0]
    assert batch[WRITES].num_sampled_edges[0] == 0 < batch[WRITES].num_sampled_edges[1] <= 4
    assert batch[WRITTEN_BY].num_edges == 0
    ends = [batch[name].n_id[ids] for name, ids in zip(("author", "paper"), batch[WRITES].edge_index, strict=True)]
    assert torch.equal(torch.stack(ends), papers[WRITES].edge_index[:, batch[WRITES].e_id])
    with pytest.raises(ValueError, match="same number of hops"):
        fcg.NeighborSampler(paper_stores, {CITES: [2]})
    with pytest.raises(ValueError, match="of type 'venue'"):
        next(iter(fcg.NeighborLoader(paper_stores, [1], ("venue", [0]))))


def test_links_come_with_their_negatives(stores, edges, papers, paper_stores):
    for source in (stores, Data(edge_index=edges, num_nodes=500)):
        batch = next(
            iter(fcg.LinkNeighborLoader(source, [2], batch_size=10, neg_sampling=NegativeSampling("binary", 2)))
        )
        assert batch.edge_label.tolist() == [1] * 10 + [0] * 20
        assert torch.equal(batch.n_id[batch.edge_label_index[:, :10]], edges[:, :10])
    for source in (paper_stores, papers):
        batch = next(iter(fcg.LinkNeighborLoader(source, [2], WRITES, batch_size=10, neg_sampling="triplet")))
        authors, written = (
            batch["author"].n_id[batch["author"].src_index],
            batch["paper"].n_id[batch["paper"].dst_pos_index],
        )
        assert torch.equal(torch.stack([authors, written]), papers[WRITES].edge_index[:, :10])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_sample_while_this_process_reads_through_its_caches(method, stores, table):
    batches = list(fcg.NeighborLoader(stores, [2], batch_size=100, num_workers=1, multiprocessing_context=method))
    assert len(batches) == 5
    assert all(np.array_equal(batch.x.cpu(), table[batch.n_id]) for batch in batches)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_files_and_arrays_but_name_the_cure_for_a_cache(method, stores, file, table):
    options = {"batch_size": 250, "num_workers": 1, "multiprocessing_context": method, "filter_per_worker": True}
    plain = fcg.FeatureStore({"x": fc.DiskFeature(file), "y": np.arange(500), "z": torch.arange(500)}), stores[1]
    for batch in fcg.NeighborLoader(plain, [2], **options):
        assert np.array_equal(batch.x, table[batch.n_id])
        assert batch.y.tolist() == batch.z.tolist() == batch.n_id.tolist()
    with pytest.raises(fc.Error, match="filter_per_worker=False"):
        list(fcg.NeighborLoader(stores, [2], **options))


@pytest.mark.skipif(
    not (torch_geometric.typing.WITH_PYG_LIB or torch_geometric.typing.WITH_TORCH_SPARSE),
    reason="PyG's own sampler needs pyg-lib or torch_sparse",
)
def test_pygs_own_sampler_takes_the_stores_and_finds_the_same_neighbourhoods(stores, papers, paper_stores):
    for source, seeds in ((stores, torch.arange(5)), (paper_stores, ("author", torch.arange(5)))):
        loaders = torch_geometric.loader.NeighborLoader, fcg.NeighborLoader
        theirs, ours = (next(iter(loader(source, [-1, -1], seeds, batch_size=5))) for loader in loaders)
        for key in papers.node_types if source is paper_stores else [None]:
            rows = [part[key] if key else part for part in (theirs, ours)]
            assert_close(*(part.x[part.n_id.argsort()] for part in rows))
        for key in papers.edge_types if source is paper_stores else [None]:
            assert_close(*((part[key] if key else part).e_id.sort().values for part in (theirs, ours)))


@pytest.mark.parametrize("model_type", [GraphSAGE, GCN])
def test_the_same_batches_give_the_same_losses_as_with_tensors_in_memory(model_type, cora):
    x, y, edges, seeds = (
        torch.from_numpy(np.load(cora / f"{n}.npy")) for n in ("features", "labels", "edges", "train")
    )
    rows = fc.HostCache(fc.DiskFeature(cora / "features.npy"), "10%")

    def losses(data):
        torch.manual_seed(1)
        model = model_type(x.shape[1], 16, 2, 7, dropout=0.5)
        optimizer, found = torch.optim.Adam(model.parameters(), 0.01), []
        for _ in range(5):
            for batch in fcg.NeighborLoader(data, [10, 10], seeds, batch_size=32, shuffle=True):
                optimizer.zero_grad()
                size = batch.batch_size
                loss = torch.nn.functional.cross_entropy(model(batch.x, batch.edge_index)[:size], batch.y[:size].long())
                loss.backward()
                optimizer.step()
                found.append(loss.item())
        return found

    stored = losses((fcg.FeatureStore({"x": rows, "y": y}), fcg.GraphStore(fc.Graph.from_pairs(edges, len(x)))))
    assert stored == losses(Data(x=x, y=y, edge_index=edges.long()))
    assert stored[-1] < stored[0] / 2
    assert min(rows.stats().tiers[0].hits, rows.stats().tiers[1].disk_bytes) > 0


def test_edge_features_follow_the_edges_and_come_before_the_transform(graph, table, papers, paper_stores):
    store = fcg.FeatureStore({"x": np.asfortranarray(table), "edge_attr": torch.arange(4000.0)})
    stores = copy.deepcopy((store, fcg.GraphStore(graph)))
    for loader in (fcg.NeighborLoader, fcg.LinkNeighborLoader):
        batch, attr = next(iter(loader(stores, [3], batch_size=4, transform=lambda data: (data, data.edge_attr))))
        assert torch.equal(attr, batch.e_id.float())
        assert np.array_equal(batch.x, table[batch.n_id])
    years = fc.FeatureStore({("edge", ":".join(WRITES), "year"): fc.MemoryFeature(np.arange(700))})
    batch = next(iter(fcg.NeighborLoader((fcg.FeatureStore(years), paper_stores[1]), [3], "paper", batch_size=9)))
    assert batch[WRITES].year.tolist() == batch[WRITES].e_id.tolist() != []


@pytest.mark.parametrize("labels", [None, torch.ones(4000)])
def test_the_labels_of_seed_edges_are_not_replaced_by_a_feature(labels, graph, edges):
    stores = fcg.FeatureStore({"edge_label": torch.arange(4000.0)}), fcg.GraphStore(graph)
    batch = next(iter(fcg.LinkNeighborLoader(stores, [2], edges, labels, batch_size=2)))
    assert batch.edge_label.tolist() == [1, 1] if labels is not None else "edge_label" not in batch
    batch = next(iter(fcg.NeighborLoader(stores, [2], batch_size=2)))
    assert batch.edge_label.tolist() == batch.e_id.tolist() != []


def test_features_and_seeds_that_do_not_fit_the_graph_are_refused(graph, edges, paper_stores):
    plain, typed = fcg.GraphStore(graph), paper_stores[1]
    for features, graphs, seeds, message in [
        ({"x": torch.ones(550)}, plain, None, "550 rows, but the graph has 500 such nodes"),
        ({"weight": torch.ones(4000)}, plain, None, 'start the name with "edge_"'),
        ({"edge_attr": torch.ones(500)}, plain, None, "500 rows, but the graph has 4000 edges"),
        ({("author", "x"): torch.ones(38)}, typed, "paper", "38 rows, but the graph has 40"),
        ({"x": torch.ones(500)}, typed, "paper", "none of the graph's types"),
        ({"x": torch.nn.Parameter(torch.ones(500))}, plain, None, "carry no gradient"),
    ]:
        with pytest.raises(ValueError, match=message):
            fcg.NeighborLoader((fcg.FeatureStore(features), graphs), [1], seeds)
    with pytest.raises(ValueError, match=r"shape \(2, E\), not \(4000, 2\)"):
        fcg.LinkNeighborLoader(graph, [1], edges.T)
    with pytest.raises(TypeError, match="expected a featcache.Graph"):
        fcg.GraphStore(edges)


def test_pygs_other_spellings_are_taken(edges, paper_stores):
    graph = fc.Graph.from_pairs(torch_geometric.EdgeIndex(edges), 500)
    batch = next(iter(fcg.NeighborLoader(graph, [2], batch_size=9, neighbor_sampler=None)))
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
    assert len(fcg.NeighborLoader(paper_stores, [2], ("author", None))) == 40


def test_a_loader_passes_for_pygs_own_with_its_usual_options(edges, table):
    data, model = Data(x=torch.from_numpy(table), edge_index=edges), GraphSAGE(12, 8, 2).eval()
    loader = fcg.NeighborLoader(
        data, NumNeighbors([-1]), batch_size=200, is_sorted=True, disjoint=False, time_attr=None
    )
    assert_close(model.inference(loader), model(data.x, edges))
    for source, options, message in [
        (data, {"weight_attr": "w"}, "cannot do weight_attr=.w."),
        (Data(x=data.x), {}, "no edge_index"),
        (Data(x=fc.MemoryFeature(table), edge_index=edges), {}, "give a FeatureStore"),
    ]:
        with pytest.raises(ValueError, match=message):
            fcg.NeighborLoader(source, [1], **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_announces_its_batches_and_so_saves_reads(workers, graph):
    table = torch.randn(500, 128)

    def misses(lookahead):
        torch.manual_seed(0)
        rows = fc.HostCache(fc.MemoryFeature(table), "30%", lookahead=lookahead, pinned=False)
        stores = fcg.FeatureStore({"x": rows}), fcg.GraphStore(graph)
        loader = fcg.NeighborLoader(stores, [4], batch_size=5, num_workers=workers, persistent_workers=workers > 0)
        next(iter(loader))
        for _ in range(2):
            batches = list(loader)
            assert torch.cat([batch.input_id for batch in batches]).tolist() == list(range(500))
            assert all(torch.equal(batch.x, table[batch.n_id]) for batch in batches)
        return rows.stats().tiers[0].misses

    assert misses(True) < 0.75 * misses(False)


@pytest.fixture
def cached_stores(graph):
    rows = fc.HostCache(fc.MemoryFeature(torch.randn(500, 128)), "30%", pinned=False)
    return fcg.FeatureStore({"x": rows}), fcg.GraphStore(graph)


def test_rows_are_read_ahead_once_and_show_what_changed_meanwhile(graph):
    table, edge_table, bare = torch.randn(500, 128), torch.randn(4000, 32), torch.zeros(500)
    rows, edge_rows = (fc.HostCache(fc.MemoryFeature(own), "30%", pinned=False) for own in (table, edge_table))
    store = fcg.FeatureStore({"x": rows, "edge_attr": edge_rows, "bare": bare})
    loader = fcg.NeighborLoader((store, fcg.GraphStore(graph)), [4], batch_size=25)

    def requested():
        return [own.stats().tiers[0].hits + own.stats().tiers[0].misses for own in (rows, edge_rows)]

    batches = iter(loader)
    taken = [next(batches)]
    deadline = time.monotonic() + 60
    while requested()[0] < 3 * len(taken[0].n_id):
        assert time.monotonic() < deadline, "nothing was read ahead"
    taken += batches
    assert requested() == [sum(len(batch.n_id) for batch in taken), sum(len(batch.e_id) for batch in taken)]

    for step, batch in enumerate(loader):
        assert torch.equal(batch.x, table[batch.n_id])
        assert torch.equal(batch.edge_attr, edge_table[batch.e_id])
        assert torch.equal(batch.bare, bare[batch.n_id])
        edge_rows.update(None, torch.randn(4000, 32))
        rows.update(None, torch.randn(500, 128))
        bare += 1
        if step == 10:
            store.put_tensor(table := torch.randn(500, 128), group_name=None, attr_name="x", index=None)


def test_a_bad_seed_fails_only_its_own_batch_and_in_its_turn(cached_stores):
    batches = iter(fcg.NeighborLoader(cached_stores, [2], torch.tensor([0, 1, 500, 3]), batch_size=1))
    assert [next(batches).n_id[0] for _ in range(2)] == [0, 1]
    with pytest.raises(IndexError, match="500"):
        next(batches)
    assert [batch.n_id[0] for batch in batches] == [3]


def test_sampling_ahead_leaves_torchs_generator_alone(cached_stores, monkeypatch):
    monkeypatch.delattr(torch, "set_rng_state")
    batches = iter(fcg.LinkNeighborLoader(cached_stores, [2], batch_size=5, shuffle=True, neg_sampling="binary"))
    next(batches)
    before = torch.get_rng_state()
    assert len({tuple(next(batches).n_id.tolist()) for _ in range(20)}) == 20
    assert torch.equal(torch.get_rng_state(), before)

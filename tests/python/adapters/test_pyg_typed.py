"""PyG's loaders with times, disjoint and induced subgraphs. Those that compare with pyg-lib run in `--full`."""

import os
import runpy
import subprocess
from collections import Counter
from pathlib import Path
from statistics import mean

import pytest
import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.typing import WITH_PYG_LIB

import featcache as fc
import featcache.pyg as fcg

BUYS, BOUGHT, FOLLOWS = ("user", "buys", "item"), ("item", "bought_by", "user"), ("user", "follows", "user")
EXAMPLES = Path(__file__).parents[3] / "examples/python"
needs_pyg_lib = pytest.mark.skipif(not WITH_PYG_LIB, reason="there is no pyg-lib")


def shop(times=None):
    """Many times are equal. They are of the "nodes" or the "edges"."""
    data = HeteroData()
    data["user"].x, data["item"].x = torch.randn(40, 3), torch.randn(30, 2)
    for kind in BUYS, BOUGHT, FOLLOWS:
        data[kind].edge_index = torch.stack([torch.randint(data[end].num_nodes, (200,)) for end in kind[::2]])
    for store in {"nodes": data.node_stores, "edges": data.edge_stores, None: []}[times]:
        store.time = torch.randint(12, (store.num_nodes if times == "nodes" else store.num_edges,))
    return data


def contents(batch):
    """What a batch holds, whatever the order within a hop."""
    stores = batch.to_dict() if isinstance(batch, HeteroData) else {"user": batch.to_dict(), FOLLOWS: batch.to_dict()}
    nodes = {
        kind: [*zip(store.get("batch", 0 * store["n_id"]).tolist(), store["n_id"].tolist(), strict=True)]
        for kind, store in stores.items()
        if kind in ("user", "item")
    }
    edges = {
        kind: Counter(
            (nodes[kind[0]][source], nodes[kind[2]][destination], number)
            for source, destination, number in zip(*store["edge_index"].tolist(), store["e_id"].tolist(), strict=True)
        )
        for kind, store in stores.items()
        if isinstance(kind, tuple)
    }
    return {kind: sorted(own) for kind, own in nodes.items()}, edges


def brute_force(data, seeds, times, hops):
    nodes, edges = {"user": set(), "item": set(enumerate(seeds))}, {kind: Counter() for kind in data.edge_types}
    frontier = {key: set(own) for key, own in nodes.items()}
    for _ in range(hops):
        found = {"user": set(), "item": set()}
        for kind in data.edge_types:
            for number, (source, destination) in enumerate(data[kind].edge_index.T.tolist()):
                time = data[kind].time[number] if "time" in data[kind] else data[kind[0]].time[source]
                for tree, node in frontier[kind[2]]:
                    if node == destination and time <= times[tree]:
                        edges[kind][(tree, source), (tree, node), number] += 1
                        found[kind[0]].add((tree, source))
        frontier = {key: found[key] - nodes[key] for key in nodes}
        nodes = {key: nodes[key] | found[key] for key in nodes}
    return {key: sorted(own) for key, own in nodes.items()}, edges


@pytest.mark.parametrize("where", ["nodes", "edges"])
@pytest.mark.parametrize("stored", [False, True])
def test_a_temporal_batch_is_all_that_came_before_each_seed(where, stored, tmp_path):
    data, seeds, times = shop(where), [3, 7, 3], [5, 11, 2]
    source = data
    if stored:
        dataset = fcg.import_data(data, tmp_path / "shop", time_attr="time")
        source = fcg.FeatureStore(fc.FeatureStore(dataset.features, host_cache="50%")), fcg.GraphStore(dataset.graph)
    (batch,) = fcg.NeighborLoader(source, [-1, -1], ("item", seeds), input_time=times, time_attr="time", batch_size=3)
    assert contents(batch) == brute_force(data, seeds, times, 2)
    assert batch["item"].seed_time.tolist() == times
    for kind in "user", "item":
        assert torch.equal(batch[kind].x, data[kind].x[batch[kind].n_id])


def test_a_feature_called_time_does_not_hide_the_graphs_own(tmp_path):
    data = shop("edges")
    graphs = fcg.GraphStore(fcg.import_data(data, tmp_path / "shop", time_attr="time").graph)
    stores = fcg.FeatureStore({("user", "time"): torch.zeros(40).long()}), graphs
    (batch,) = fcg.NeighborLoader(stores, [-1, -1], ("item", [3]), input_time=[5], time_attr="time")
    assert contents(batch) == brute_force(data, [3], [5], 2)


def test_a_bidirectional_batch_gets_its_rows_from_the_disk(tmp_path):
    data = shop()
    dataset = fcg.import_data(data, tmp_path / "shop")
    stores = fcg.FeatureStore(fc.FeatureStore(dataset.features)), fcg.GraphStore(dataset.graph)
    for batch in fcg.NeighborLoader(stores, [2, 2], "user", batch_size=8, subgraph_type="bidirectional"):
        assert torch.equal(batch["item"].x, data["item"].x[batch["item"].n_id])
        assert sorted(batch[BUYS].edge_index.T.tolist()) == sorted(batch[BOUGHT].edge_index.flip(0).T.tolist())


def test_negatives_existed_at_their_seeds_time():
    data = shop("nodes")
    data["item"].time[:5] = 0
    times = torch.randint(12, (200,))
    options = {"edge_label_time": times, "time_attr": "time", "neg_sampling": NegativeSampling("triplet", 3)}
    for batch in fcg.LinkNeighborLoader(data, [2], BUYS, batch_size=50, **options):
        assert (batch["item"].time[batch["item"].dst_neg_index] <= times[batch[BUYS].input_id, None]).all()


def test_an_induced_subgraph_has_every_edge_among_its_nodes(edges, table):
    data = Data(x=torch.from_numpy(table), edge_index=edges)
    (batch,) = fcg.NeighborLoader(data, [3, 3], torch.arange(9), batch_size=9, subgraph_type="induced")
    assert sorted(batch.e_id.tolist()) == torch.isin(edges, batch.n_id).all(0).nonzero().flatten().tolist()
    assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_attr": "when"}, "no nodes or edges have"),
        ({"time_attr": "time"}, "input_time must give"),
        ({"input_time": [1]}, "no time_attr"),
        ({"time_attr": "time", "input_time": [1, 2]}, "1 integers"),
        ({"time_attr": "time", "input_time": [1], "temporal_strategy": "first"}, "uniform"),
        ({"disjoint": True, "subgraph_type": "induced"}, "neither disjoint"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        fcg.NeighborLoader(shop("edges"), [1], ("item", [0]), **options)


def test_a_hetero_data_is_imported_whole(tmp_path):
    data = shop("edges")
    data["user"].y, data["user"].train_mask = torch.arange(40), torch.arange(40) % 2 == 0
    data["tag"].num_nodes, data["item"].names = 5, ["a"] * 30
    data[BUYS].edge_attr = torch.randn(200, 2)
    with pytest.warns(UserWarning, match="names of item was left out"):
        dataset = fcg.import_data(data, tmp_path / "shop", undirected=True, time_attr="time")
    assert dataset.graph.num_nodes == {"user": 40, "item": 30, "tag": 5}
    assert (dataset.labels["user"].tolist(), dataset.train["user"].tolist()) == ([*range(40)], [*range(0, 40, 2)])
    for kind in BUYS, ("item", "rev_buys", "user"):
        assert dataset.graph.edge_times[kind].tolist() == data[BUYS].time.tolist()
        assert dataset.features["edge", kind, "edge_attr"].read().numpy().tolist() == data[BUYS].edge_attr.tolist()
    plain = Data(edge_index=data[FOLLOWS].edge_index, time=data[FOLLOWS].time, num_nodes=40)
    assert [*fcg.import_data(plain, tmp_path / "plain", time_attr="time").graph.edge_times] == [("node", "to", "node")]


@needs_pyg_lib
@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    ("where", "fanout", "options"),
    [
        (None, -1, {}),
        (None, -1, {"disjoint": True}),
        ("nodes", -1, {}),
        ("edges", -1, {}),
        ("nodes", 2, {"temporal_strategy": "last"}),
        ("edges", 2, {"temporal_strategy": "last"}),
    ],
)
def test_batches_equal_pyg_libs(typed, where, fanout, options):
    data = shop(where) if typed else shop(where).to_homogeneous(add_node_type=False, add_edge_type=False)
    options = options | {"batch_size": 8} | ({"time_attr": "time"} if where else {})
    seeds, ends, times = torch.randperm(30), torch.randint(30, (2, 30)), torch.randint(12, (30,)) if where else None
    of_nodes = {"input_nodes": ("item", seeds) if typed else seeds, "input_time": times if where == "edges" else None}
    of_edges = {"edge_label_index": (BUYS, ends) if typed else ends, "edge_label_time": times}
    for name, inputs in ("NeighborLoader", of_nodes), ("LinkNeighborLoader", of_edges):
        loaders = (
            getattr(maker, name)(data, [fanout] * 2, **inputs, **options) for maker in (fcg, torch_geometric.loader)
        )
        for ours, theirs in zip(*loaders, strict=True):
            assert contents(ours) == contents(theirs)
            for own, other in zip(ours.stores, theirs.stores, strict=True):
                assert sorted(own) == sorted(other)
                for field in {"num_sampled_nodes", "num_sampled_edges", "input_id", "seed_time", "edge_label_index"} & {
                    *own
                }:
                    assert torch.as_tensor(own[field]).tolist() == torch.as_tensor(other[field]).tolist(), field


@pytest.fixture(params=["dblp", "college_messages"])
def example(request, cora, tmp_path):
    """An example, and the dataset that the command in its text makes."""
    script = runpy.run_path(str(EXAMPLES / f"{request.param}.py"))
    words = script["__doc__"].split("featcache import ")[1].replace("\\", "").split()
    inputs = cora.parent / ("dblp" if request.param == "dblp" else "files")
    subprocess.run([os.environ["FEATCACHE_PROGRAM"], "import", tmp_path / "out", *words[1:]], cwd=inputs, check=True)
    return script, fc.HeteroDataset.open(tmp_path / "out")


def test_an_example_learns(example):
    script, data = example
    assert script["score_after_training"](data, script["stores_of"](data), fcg, epochs=script["EPOCHS"] // 3) > 0.8


@needs_pyg_lib
def test_an_example_scores_as_on_pygs_own_loader(example):
    script, dataset = example
    data = HeteroData({kind: {"num_nodes": count} for kind, count in dataset.graph.num_nodes.items()})
    for kind, graph in dataset.graph.relations.items():
        ends = torch.stack(
            [torch.tensor(graph.indices), torch.repeat_interleave(torch.tensor(graph.indptr).diff())]
        ).long()
        data[kind].edge_index = ends if graph.edge_ids is None else ends[:, torch.tensor(graph.edge_ids).argsort()]
    for kind, times in dataset.graph.edge_times.items():
        data[kind].time = torch.tensor(times)
    for (_, kind, name), rows in dataset.features.items():
        data[kind][name] = torch.from_dlpack(rows.read())

    def score(source, loaders, seed):
        torch.manual_seed(seed)
        return script["score_after_training"](dataset, source, loaders, script["EPOCHS"])

    ours = mean(score(script["stores_of"](dataset), fcg, seed) for seed in range(5))
    theirs = mean(score(data, torch_geometric.loader, seed) for seed in range(5))
    print(f"featcache {ours:.2%}, PyG {theirs:.2%}")
    assert abs(ours - theirs) <= 0.01

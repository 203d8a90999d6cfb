"""Typed and temporal graphs in Python. tests/sampling has the sampler's own tests."""

import pickle

import numpy as np
import pytest

import featcache as fc

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought_by", "user")
USERS, ITEMS, TIMES = np.array([0, 1, 2, 0, 1]), np.array([0, 0, 0, 1, 1]), np.array([30, 10, 20, 10, 40])


def shop(**options):
    relations = {
        BUYS: fc.Graph.from_pairs(np.stack([USERS, ITEMS]), 2, num_sources=3),
        BOUGHT: fc.Graph.from_pairs(np.stack([ITEMS, USERS]), 3, num_sources=2),
    }
    return fc.HeteroGraph(relations, {"tag": 4}, **options)


def test_a_sample_has_every_type():
    result = fc.sample(shop(), {"item": [1]}, {BUYS: [-1, 0], BOUGHT: [0, -1]}, sampling=fc.Sampling(edge_ids=True))
    assert {key: ids.tolist() for key, ids in result.input_nodes.items()} == {"item": [1, 0], "user": [0, 1], "tag": []}
    assert [layer[BUYS].tolist() for layer in result.edge_ids] == [[], [3, 4]]
    assert (result.blocks[0][BOUGHT].num_nodes, result.blocks[0][BOUGHT].num_sources) == (2, 2)
    assert (result.subgraphs, result.pairs) == ({}, None)


def test_times_are_kept_by_a_copy_and_a_pickle():
    graph = shop(edge_times={BUYS: TIMES, BOUGHT: TIMES})
    how = fc.Sampling(edge_ids=True, temporal_strategy="last")
    for same in graph, pickle.loads(pickle.dumps(graph)), graph.to("cuda:0" if fc.num_gpus() else "cpu").to("cpu"):
        result = fc.sample(same, {"item": [0, 0, 1]}, [1], sampling=how, seed_times=[20, 9, 40])
        assert (result.edge_ids[0][BUYS].tolist(), result.subgraphs["user"].tolist()) == ([2, 4], [0, 2])


def test_rows_that_subgraphs_share_are_read_once(tmp_path):
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(tmp_path / "x.npy", table)
    rows = fc.DiskFeature(tmp_path / "x.npy")
    store = fc.FeatureStore({("node", "user", "x"): rows, ("edge", BUYS, "t"): fc.MemoryFeature(TIMES)})
    loader = fc.Loader(
        shop(edge_times={BUYS: TIMES}), store, {"item": [0] * 50}, [-1], seed_times=[20] * 50, gather=True
    )
    (batch,) = loader
    assert np.array_equal(batch.node_features["user", "x"], table[[1, 2] * 50])
    assert batch.edge_features[0][BUYS, "t"].tolist() == [10, 20] * 50
    assert sum(tier.hits + tier.misses for tier in rows.stats().tiers) == 2


def test_seed_edges_get_negatives_of_their_destinations_type():
    how = fc.Sampling(negatives=50)
    (batch,) = fc.Loader(shop(), None, {("user", "uses", "tag"): np.array([[2], [3]])}, [1], sampling=how)
    assert set(batch.seeds["user"][batch.pairs[0]]) == {2} and set(batch.seeds["tag"][batch.pairs[1]]) == {0, 1, 2, 3}


def test_an_edge_is_not_seen_before_its_source_exists():
    graph = shop(node_times={"user": [0, 100, 0]}, edge_times={BUYS: TIMES})
    result = fc.sample(graph, {"item": [0, 0]}, [-1], seed_times=[99, 100])
    assert result.input_nodes["user"].tolist() == [2, 0, 2, 0, 1]


def test_seed_edges_of_no_relation_cannot_be_excluded():
    with pytest.raises(IndexError, match="user:bys:item"):
        fc.sample(
            shop(), {("user", "bys", "item"): np.array([[0], [0]])}, [1], sampling=fc.Sampling(exclude="seed_edges")
        )


def test_types_whose_names_would_be_taken_for_each_other_are_refused():
    loop = fc.Graph.from_edges(np.array([0]), np.array([0]), 1)
    assert len(fc.HeteroGraph({("u", "rdf:type", "u"): loop}).relations) == 1
    with pytest.raises(ValueError, match='both named "u:a:b:u"'):
        fc.HeteroGraph({("u", "a:b", "u"): loop, ("u", "a", "b:u"): loop})
    with pytest.raises(ValueError, match='both named "u:a:u"'):
        fc.HeteroGraph({("u", "a", "u"): loop}, num_nodes={"u:a:u": 1})


def test_walks_follow_edges():
    ring = fc.Graph.from_edges(np.array([1, 2, 0]), np.array([0, 1, 2]), 3)
    assert fc.random_walks(ring, [0, 2], 3).tolist() == [[0, 1, 2, 0], [2, 0, 1, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.sample(shop(), [0], [1]), "a dict by type"),
        (lambda: fc.sample(shop(), {"item": [0]}, {BUYS: [1]}), "same number of hops"),
        (lambda: fc.sample(shop(), {"item": [0]}, {"buys": [1]}), "not a type of edge"),
        (lambda: fc.sample(shop()[BUYS], [0], [1], seed_times=[1]), "need a HeteroGraph"),
        (lambda: fc.Loader(shop(), fc.MemoryFeature(TIMES), {"item": [0]}, [1]), "needs a FeatureStore"),
        (lambda: shop(edge_times={BUYS: TIMES.astype("datetime64[D]")}), "convert dates"),
        (lambda: fc.sample(shop(), {"item": [0]}, [1], sampling=fc.Sampling(temporal_strategy="last")), "with times"),
        (lambda: fc.sample(shop()[BUYS], [0], {BUYS: [1]}), "need a HeteroGraph"),
        (lambda: shop(edge_times={BUYS: TIMES / 2}), "int32 or int64"),
    ],
)
def test_a_wrong_form_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()

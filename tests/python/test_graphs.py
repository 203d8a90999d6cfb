import os
import pickle
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcache as fc

RANDOM = np.random.default_rng(1)
SRC, DST = RANDOM.integers(0, 30, (2, 200))
ROWS, GRAD = RANDOM.standard_normal((2, 30, 6))
WEIGHTS = RANDOM.uniform(0.5, 2, 200)


def matrix(weights):
    adjacency = np.zeros((30, 30))
    np.add.at(adjacency, (DST, SRC), weights)
    return adjacency


@pytest.fixture
def graph(device):
    return fc.Graph.from_edges(SRC, DST, num_nodes=30).to(device)


@pytest.fixture
def place(device):
    return lambda values: values if device == "cpu" else fc.asarray(values, device=device)


def test_a_graph_shows_its_arrays_read_only_and_can_be_pickled(graph):
    order = np.argsort(DST, kind="stable")
    for copy in graph, pickle.loads(pickle.dumps(graph)):
        assert_array_equal(copy.indices, SRC[order])
        assert_array_equal(copy.edge_ids, order)
        assert (copy.num_nodes, copy.num_edges, np.asarray(copy.indptr)[-1]) == (30, 200, 200)
    assert not graph.to("cpu").indices.flags.writeable
    with pytest.raises(IndexError, match="source node 3"):
        fc.Graph.from_edges([3], [0], num_nodes=2)
    with pytest.raises(TypeError, match="expected a featcache.Graph"):
        fc.spmm(ROWS, graph)


def test_spmm_and_its_gradients_equal_dense_products(graph, place):
    rows, grad, weights = place(np.asfortranarray(ROWS)), place(GRAD), place(WEIGHTS)
    assert_allclose(fc.spmm(graph, rows, reduce="mean"), matrix(1) @ ROWS / matrix(1).sum(1, keepdims=True))
    assert_allclose(fc.spmm(graph, rows, weights=weights), matrix(WEIGHTS) @ ROWS)
    assert_allclose(fc.spmm_rows_grad(graph, None, grad, weights=weights), matrix(WEIGHTS).T @ GRAD)
    assert_allclose(fc.spmm_weights_grad(graph, rows, grad, weights=weights), (ROWS[SRC] * GRAD[DST]).sum(1))
    assert_allclose(fc.sddmm(graph, rows, grad), (ROWS[SRC] * GRAD[DST]).sum(1))
    halves = ROWS.astype(np.float16)
    widest = np.asarray(fc.spmm(graph, place(halves), "max", dtype=np.float32))
    assert_array_equal(widest[4], halves[SRC[DST == 4]].max(0).astype(np.float32), strict=True)


def test_edge_operations_follow_their_formulas(graph, place):
    softmax = np.exp(WEIGHTS) / matrix(np.exp(WEIGHTS)).sum(1)[DST]
    assert_allclose(fc.edge_softmax(graph, place(WEIGHTS)), softmax)
    expected = softmax * (WEIGHTS - matrix(softmax * WEIGHTS).sum(1)[DST])
    assert_allclose(fc.edge_softmax_grad(graph, place(softmax), place(WEIGHTS)), expected, atol=1e-12)

    def norm(weights):
        return weights / np.sqrt(matrix(weights).sum(0)[SRC] * matrix(weights).sum(1)[DST])

    assert_allclose(fc.gcn_norm(graph, place(WEIGHTS)), norm(WEIGHTS))
    step = 1e-6 * np.eye(200)[0]
    slope = (norm(WEIGHTS + step) - norm(WEIGHTS - step)) @ softmax / 2e-6
    assert np.asarray(fc.gcn_norm_grad(graph, place(WEIGHTS), place(softmax)))[0] == pytest.approx(slope, rel=1e-5)


def test_batched_graphs_are_read_out_one_by_one(graph, place):
    joined, nodes = fc.batch_graphs([graph, fc.add_self_loops(graph)])
    assert (joined.num_edges, nodes.count, np.asarray(nodes.offsets).tolist()) == (430, 2, [0, 30, 60])
    assert_allclose(fc.readout(nodes, place(np.vstack([ROWS, GRAD])), "max"), [ROWS.max(0), GRAD.max(0)])
    groups = fc.Segments.from_ids([0, 0, 2]).to(graph.device)
    assert_allclose(fc.readout_grad(groups, None, place(GRAD[:3]), "mean"), GRAD[[0, 0, 2]] / [[2], [2], [1]])


def test_sparse_bmm_takes_an_empty_first_matrix(place):
    indices, values = place(np.array([[1], [0], [0]])), place(np.array([2.0]))
    dense = place(np.array([[[3.0, 4]], [[5, 6]]]))
    assert np.asarray(fc.sparse_bmm(indices, values, (2, 1, 1), dense)).tolist() == [[[0, 0]], [[10, 12]]]
    assert np.asarray(fc.sparse_bmm_dense_grad(indices, values, (2, 1, 1), dense))[1].tolist() == [[10, 12]]
    assert np.asarray(fc.sparse_bmm_values_grad(indices, (2, 1, 1), dense, dense)).tolist() == [61]


def test_knn_gives_neighbours_and_centres(place):
    nearest = np.argsort(((ROWS[:, None] - ROWS) ** 2).sum(2), axis=1)
    pairs = fc.knn_graph(place(ROWS), 3)
    assert_array_equal(pairs, [nearest[:, 1:4].ravel(), np.repeat(np.arange(30), 3)])
    assert fc.Graph.from_pairs(pairs, 30).num_edges == 90
    assert np.asarray(fc.knn(place(ROWS), place(ROWS[:1]), 30, [0] * 29 + [1], [1])).tolist() == [[29], [0]]


def test_a_sample_names_its_edges(graph, place):
    how = fc.Sampling(weights=place(WEIGHTS), labor=True, edge_ids=True, negatives=1, exclude="seed_edges")
    batch = fc.sample(graph, [SRC[:4], DST[:4]], fanouts=[3, 2], seed=-1, sampling=how)
    nodes = np.asarray(batch.input_nodes)
    assert_array_equal(nodes[np.asarray(batch.blocks[0].indices)], SRC[np.asarray(batch.edge_ids[0])])
    assert_array_equal(np.asarray(batch.seeds)[np.asarray(batch.pairs)[:, :4]], [SRC[:4], DST[:4]])
    assert fc.sample(graph, [1], [2]).pairs is None


@pytest.mark.parametrize("gather", [False, True])
def test_a_loader_serves_a_dataset_from_the_disk(gather, tmp_path, cached):
    command = [os.environ["FEATCACHE_PROGRAM"], "generate", tmp_path / "data", "--nodes", "600", "--width", "5"]
    subprocess.run(command, check=True, capture_output=True)
    data = fc.Dataset.open(tmp_path / "data")
    table = np.load(tmp_path / "data" / "features.npy")
    loader = fc.Loader(
        data.graph, cached(data.features), data.train, fanouts=[4, 3], batch_size=25, labels=data.labels, gather=gather
    )
    batches = list(loader)
    assert len(batches) == len(loader) == 3
    assert sorted(np.concatenate([np.asarray(batch.seeds) for batch in batches])) == sorted(data.train)
    for batch in batches:
        assert_array_equal(batch.labels, data.labels[np.asarray(batch.seeds)])
        expected = fc.spmm(batch.blocks[0].to("cpu"), table[np.asarray(batch.input_nodes)], "mean")
        assert_array_equal(fc.spmm(batch.blocks[0], batch.features, "mean"), expected)
    abandoned = iter(loader)
    iter(loader)
    with pytest.raises(ValueError, match="abandoned"):
        next(abandoned)
    assert_array_equal(pickle.loads(pickle.dumps(data.features)).read(), table)


def test_the_stub_names_all_that_the_native_module_has():
    stub = {}
    with open(os.path.join(os.path.dirname(fc.__file__), "_native.pyi")) as source:
        exec(compile("from __future__ import annotations\n" + source.read(), "stub", "exec"), stub)
    assert {name for name in dir(fc._native) if name[0] != "_"} <= stub.keys() | stub["__annotations__"].keys()


@pytest.mark.parametrize("gather", [False, True])
def test_a_loader_reads_a_stores_node_and_edge_features(gather, file, table, device):
    random = np.random.default_rng(2)
    graph = fc.Graph.from_pairs(random.integers(500, size=(2, 3000)), 500)
    weights = random.standard_normal((3000, 2), dtype=np.float32)
    store = fc.FeatureStore(
        {("node", None, "x"): fc.DiskFeature(file), ("edge", None, "w"): fc.MemoryFeature(weights)},
        host_cache="20%",
        gpu_cache=None if device == "cpu" else "10%",
    )

    def on_host(rows):
        return fc.asarray(rows.gather() if isinstance(rows, fc.RowLease) else rows, "cpu").numpy()

    loader = fc.Loader(graph, store, range(60), [3, 2], 20, node_features=["x"], edge_features=["w"], gather=gather)
    for batch, sample in zip(loader, fc.Loader(graph, None, range(60), [3, 2], 20), strict=True):
        assert (batch.features, sample.features, sample.node_features) == (None, None, {})
        np.testing.assert_array_equal(on_host(batch.node_features["x"]), table[sample.input_nodes])
        for block, ids, features in zip(batch.blocks, batch.edge_ids, batch.edge_features, strict=True):
            np.testing.assert_array_equal(on_host(features["w"]), weights[on_host(ids)])
            sums = np.zeros((block.num_nodes, 2), np.float32)
            np.add.at(sums, np.repeat(range(block.num_nodes), np.diff(on_host(block.indptr))), weights[on_host(ids)])
            np.testing.assert_allclose(on_host(fc.spmm(block, features["w"], per_edge=True)), sums, atol=1e-5)
    with pytest.raises(TypeError, match="list of names"):
        fc.Loader(graph, store, [0], [1], node_features="x")
    with pytest.raises(IndexError, match='"y"'):
        fc.Loader(graph, store, [0], [1], node_features=["y"])

import numpy as np
import pytest

import featcache as fc

# Each takes three arrays, on a graph of three nodes and three edges.
CALLS = {
    "read": lambda graph, rows, a, b, c: rows.read(a, out=b),
    "acquire": lambda graph, rows, a, b, c: rows.acquire(a).gather(),
    "update": lambda graph, rows, a, b, c: rows.update(a, b),
    "table": lambda graph, rows, a, b, c: fc.MemoryFeature(a).read(b),
    "from_edges": lambda graph, rows, a, b, c: fc.Graph.from_edges(a, b),
    "from_pairs": lambda graph, rows, a, b, c: fc.Graph.from_pairs(a),
    "from_csc": lambda graph, rows, a, b, c: fc.Graph.from_csc([0, 1, 1, 3], a, edge_ids=b),
    "spmm": lambda graph, rows, a, b, c: fc.spmm(graph, a, "max", b),
    "spmm_out": lambda graph, rows, a, b, c: fc.spmm(graph, a, out=b),
    "spmm_rows_grad": lambda graph, rows, a, b, c: fc.spmm_rows_grad(graph, a, b, "min", c),
    "spmm_weights_grad": lambda graph, rows, a, b, c: fc.spmm_weights_grad(graph, a, b, weights=c),
    "sddmm": lambda graph, rows, a, b, c: fc.sddmm(graph, a, b),
    "edge_softmax_grad": lambda graph, rows, a, b, c: fc.edge_softmax_grad(graph, a, b),
    "gcn_norm_grad": lambda graph, rows, a, b, c: fc.gcn_norm_grad(graph, a, b),
    "readout": lambda graph, rows, a, b, c: fc.readout(fc.Segments.from_ids(a), b, "max"),
    "sparse_bmm": lambda graph, rows, a, b, c: fc.sparse_bmm(a, fc.gcn_norm(graph), (3, 3, 3), b),
    "knn": lambda graph, rows, a, b, c: fc.knn(a, b, 2, cosine=True),
    "sample": lambda graph, rows, a, b, c: fc.sample(graph, a, [2], sampling=fc.Sampling(weights=b)),
    "loader": lambda graph, rows, a, b, c: list(fc.Loader(graph, rows, a, [2], labels=b)),
}
SHAPES = [(), (0,), (3,), (3,), (3,), (3, 0), (3, 1), (2, 3), (3, 3), (3, 3), (3, 3, 3), (0, 3)]


def odd_array(random, device):
    shape = SHAPES[random.integers(len(SHAPES))]
    dtype = random.choice(["int64", "int64", "int32", "float32", "float32", "float32", "float16", "bool"])
    values = (np.arange(np.prod(shape, dtype=int)) % 3 - (random.random() < 0.1)).astype(dtype).reshape(shape)
    layout = random.integers(7)
    if layout == 0:
        values = np.flip(values)
    elif layout == 1:
        values = values.T
    elif layout == 2:
        values = np.broadcast_to(np.ones((), dtype), shape)
    elif layout == 3:
        values = np.frombuffer(bytearray(b"\0" + values.tobytes()), dtype, offset=1).reshape(shape)
    return fc.asarray(values, device) if random.random() < 0.8 and device != "cpu" else values


@pytest.mark.parametrize("name", CALLS)
def test_any_arrays_give_a_result_or_one_of_our_errors(name, device, cached):
    random = np.random.default_rng(2)
    graph = fc.Graph.from_edges([2, 0, 1], [1, 1, 0]).to(device)
    rows = cached(fc.MemoryFeature(np.zeros((3, 3), np.float32)))
    pool = [odd_array(random, device) for _ in range(300)]
    refusals = 0
    for picks in random.integers(len(pool), size=(4000, 3)):
        try:
            CALLS[name](graph, rows, *(pool[pick] for pick in picks))
        except fc.Error:
            refusals += 1
    assert 0 < refusals < 4000

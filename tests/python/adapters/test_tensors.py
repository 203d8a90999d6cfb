import subprocess
import sys

import numpy as np
import pytest
import torch

import featcache as fc
import featcache.torch as fct


def test_tensors_in_give_tensors_out_with_no_copy_of_a_table():
    table = torch.arange(12, dtype=torch.bfloat16).reshape(4, 3)
    rows = fc.MemoryFeature(table)
    rows.update(torch.tensor([1]), torch.ones(1, 3, dtype=torch.bfloat16))
    assert table[1].tolist() == [1, 1, 1]
    assert torch.equal(rows.read(torch.tensor([3, 1], dtype=torch.int32)), table[[3, 1]])
    assert torch.equal(rows.read_async(torch.tensor([2])).wait(), table[[2]])


def test_kernels_take_parameters_and_broadcast_tensors():
    graph = fc.Graph.from_pairs(torch.tensor([[0, 1, 2], [1, 1, 0]]))
    rows = torch.nn.Parameter(torch.tensor([[1.0, 2], [3, 4], [5, 6]], dtype=torch.float16))
    assert fc.spmm(graph, rows, dtype=torch.float32).tolist() == [[5, 6], [4, 6], [0, 0]]
    assert fc.spmm_rows_grad(graph, None, torch.ones(1).expand(3, 2)).tolist() == [[1, 1]] * 3
    assert torch.equal(fc.sample(graph, torch.tensor([1]), [-1]).input_nodes, torch.tensor([1, 0]))


def test_read_only_memory_reaches_torch_as_a_copy():
    indices = np.zeros(1, np.int64)
    indices.flags.writeable = False
    fc.Graph.from_csc(torch.tensor([0, 1]), indices).indices[0] = 9
    assert indices[0] == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(3, 2, device="meta"),
        lambda: torch.eye(3).to_sparse(),
        lambda: torch.eye(3).to_sparse_csr(),
        lambda: torch.eye(3).to_mkldnn(),
        lambda: torch.zeros(3, 2).to(torch.float8_e4m3fn),
        lambda: torch.quantize_per_tensor(torch.eye(3), 1.0, 0, torch.qint8),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2), torch.ones(1)]),
        lambda: torch._efficientzerotensor(3, 2),
        lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(3, 2)),
    ],
)
def test_a_tensor_without_plain_memory_is_refused(make):
    with pytest.raises(fc.Error):
        fct.spmm(fc.Graph.from_edges([0, 2], [1, 1]), make())


def test_a_tensor_whose_memory_was_freed_is_refused():
    rows = torch.ones(3, 2)
    rows.untyped_storage().resize_(0)
    with pytest.raises(fc.Error):
        fct.spmm(fc.Graph.from_edges([0, 2], [1, 1]), rows)


def test_a_table_outlives_its_tensor_being_given_other_memory():
    table = torch.ones(1 << 16, 4)
    rows = fc.MemoryFeature(table)
    table.data = torch.zeros(1)
    assert rows.read([65535]).numpy().tolist() == [[1] * 4]


def test_reversed_and_read_only_arrays_become_tensors():
    rows = np.arange(6.0).reshape(3, 2)[::-1, ::-1]
    for given in (rows, fc.asarray(rows), np.broadcast_to(rows, (3, 2))):
        assert fct.spmm(fc.Graph.from_edges([0, 2], [1, 1]), given).tolist() == [[0, 0], [6, 4], [0, 0]]


@pytest.mark.parametrize("order", ["featcache, torch", "torch, featcache"])
def test_torch_gets_its_own_cuda_runtime_whichever_is_imported_first(order):
    def runtimes(modules):
        script = f"import {modules}; print(open('/proc/self/maps').read())"
        words = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
        return {word for word in words if "/libcudart.so" in word}

    own = runtimes("torch")
    if not own:
        pytest.skip("this torch has no CUDA runtime")
    assert runtimes(order) == own


@pytest.mark.parametrize("move", [torch.Tensor.share_memory_, lambda tensor: tensor.resize_(1 << 20)])
def test_what_borrowed_a_tensor_refuses_to_work_once_its_memory_has_moved(move):
    ids, plain = torch.zeros(1 << 16, dtype=torch.int64), fc.Graph.from_edges([0], [1])
    rows, array, graph = fc.MemoryFeature(ids), fc.asarray(ids), fc.Graph.from_csc([0, len(ids)], ids)
    cache, store = fc.HostCache(rows, 100), fc.FeatureStore({("node", None, "y"): rows})
    loaders = [fc.Loader(plain, cache, [0], [1]), fc.Loader(plain, fc.MemoryFeature([1, 2]), [0], [1], labels=array)]
    copied, groups = fc.Graph.from_edges(ids, ids), fc.Segments.from_ids(ids)
    part = graph.indices
    move(ids)
    assert not np.any(np.asarray(part))
    for use in [
        rows.read,
        array.numpy,
        lambda: torch.from_dlpack(array),
        lambda: cache.update([0], [1]),
        lambda: store["node", None, "y"].acquire([0]),
        lambda: graph.indices,
        lambda: fct.spmm(graph.without_edge_ids(), torch.ones(1)),
        *(loader.__iter__ for loader in loaders),
    ]:
        with pytest.raises(fc.Error, match="has moved"):
            use()
    assert fc.spmm(copied, torch.ones(1)).item() == fc.readout(groups, torch.ones(1 << 16)).item() == 1 << 16

import numpy as np
import pytest

import featcache as fc

torch = pytest.importorskip("torch")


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

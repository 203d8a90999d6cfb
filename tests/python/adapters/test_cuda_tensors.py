"""These launch none of torch's own kernels, so they run on the simulator too, which reports a missing wait."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import featcache as fc
import featcache.graphbolt as gb
import featcache.pyg as fcg
import featcache.torch as fct

pytestmark = pytest.mark.skipif(fc.num_gpus() == 0 or not torch.cuda.is_available(), reason="torch has no GPU")


@pytest.fixture(params=["default", "side"], autouse=True)
def stream(request):
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side" else None):
        yield torch.cuda.current_stream()


def uploaded(tensor):
    """Complete only in the order of the current stream."""
    return tensor.detach().pin_memory().cuda(non_blocking=True).requires_grad_(tensor.requires_grad)


def test_a_graphbolt_table_on_the_gpu_is_no_fallback():
    with pytest.raises(fc.PlacementError, match="cuda:0"):
        gb.gpu_cached_feature(gb.TorchBasedFeature(torch.arange(10).reshape(2, -1).to("cuda")), 5)


@pytest.mark.parametrize("size", [5, 4096])
@pytest.mark.parametrize("home", ["pinned", "moved", "disk"])
def test_a_graphbolt_cache_shows_its_updates(home, size, tmp_path):
    table = torch.arange(10).reshape(2, -1)
    if home == "disk":
        np.save(tmp_path / "t.npy", table.numpy())
        fallback = gb.cpu_cached_feature(
            gb.DiskBasedFeature(tmp_path / "t.npy", updates=tmp_path / "u"), size, None, True
        )
    else:
        fallback = (
            gb.TorchBasedFeature(table.pin_memory()) if home == "pinned" else gb.TorchBasedFeature(table).to("pinned")
        )
        assert fallback.is_pinned()
    feature, both = gb.gpu_cached_feature(fallback, size), uploaded(torch.tensor([0, 1]))
    assert feature.read().is_cuda
    assert feature.read().tolist() == feature.read(both).tolist() == table.tolist()
    assert feature.read(torch.tensor([0]).to("cuda")).tolist() == [[0, 1, 2, 3, 4]]
    feature.update(uploaded(torch.ones(1, 5, dtype=torch.int64)), uploaded(torch.tensor([1])))
    for source in (feature, fallback):
        *_, last = source.read_async(both)
        for rows in (source.read(both), last.wait()):
            assert (rows.is_cuda, rows.tolist()) == (True, [[0, 1, 2, 3, 4], [1] * 5])
    assert feature.size() == (5,)
    assert (feature.miss_rate < 1) == (size > 5)


def test_operations_and_their_gradients_run_on_the_current_stream(edges):
    def results(place):
        torch.manual_seed(1)
        graph = fc.Graph.from_pairs(place(edges[:, :300]), 500)
        groups = fc.Segments.from_ids(place(torch.arange(500) // 100))
        x, u, v = (place(torch.randn(500, 2, 4, requires_grad=True)) for _ in range(3))
        pooled = fct.readout(groups, fct.spmm(graph, x, "sum", fct.edge_softmax(graph, fct.sddmm(graph, u, v))), "mean")
        values, dense = (place(torch.randn(shape, requires_grad=True)) for shape in ((2,), (2, 2, 3)))
        product = fct.sparse_bmm(place(torch.tensor([[1, 1], [0, 1], [1, 0]])), values, (2, 2, 2), dense)
        grads = [place(torch.randn(result.shape)) for result in (pooled, product)]
        found = pooled, product, *torch.autograd.grad([pooled, product], [x, u, v, values, dense], grads)
        return [tensor.detach().cpu() for tensor in found]

    assert_close(results(uploaded), results(lambda tensor: tensor))


def test_without_a_cuda_tensor_among_the_operands_the_stream_is_still_torchs(graph, table, stream, monkeypatch):
    seen, spmm = [], fc._native.spmm
    monkeypatch.setattr(fc._native, "spmm", lambda *arguments: seen.append(arguments[-1]) or spmm(*arguments))
    lease = fc.GpuCache(fc.MemoryFeature(table), "4KiB").acquire(range(500))
    assert_close(fct.spmm(graph.to("cuda:0"), lease).cpu(), fct.spmm(graph, torch.from_numpy(table)))
    assert seen[0] == stream.cuda_stream


@pytest.mark.parametrize("aggregate", [None, "mean"])
def test_batches_are_ready_on_the_stream_that_is_current_as_they_are_taken(aggregate, graph, file, cached):
    options = {"labels": torch.arange(500), "aggregate": aggregate, "seed": 2}
    on_device = iter(fct.Loader(graph, cached(fc.DiskFeature(file)), range(64), [3, 2], 16, **options))
    for expected in fct.Loader(graph, fc.DiskFeature(file), range(64), [3, 2], 16, **options):
        with torch.cuda.stream(torch.cuda.Stream()):
            for batch in (next(on_device), expected.to("cuda")):
                assert batch.x.is_cuda
                assert batch.blocks[0].device == "cuda:0"
                back = batch.to("cpu")
                for name in ("x", "y", "aggregated", "input_nodes"):
                    assert_close(getattr(back, name), getattr(expected, name))
                assert torch.equal(batch.blocks[1].indices.cpu(), expected.blocks[1].indices)


def test_tensors_are_tables_outputs_and_values(table):
    rows = fc.MemoryFeature(uploaded(torch.from_numpy(table)))
    ids, out = uploaded(torch.tensor([7, 3])), torch.empty(2, 12, device="cuda")
    assert np.array_equal(rows.read(ids, out=out).cpu(), table[[7, 3]])
    rows.update_async(uploaded(torch.tensor([0, 1])), out)
    assert np.array_equal(rows.read_async(torch.tensor([1, 0])).on().cpu(), table[[3, 7]])


@pytest.mark.skipif(fc.num_gpus() < 2, reason="there is one GPU")
def test_tensors_may_be_on_a_device_that_is_not_current(table):
    rows = fc.MemoryFeature(torch.from_numpy(table).to("cuda:1"))
    result = rows.read(torch.tensor([7, 3]).to("cuda:1"))
    assert (str(result.device), torch.cuda.current_device()) == ("cuda:1", 0)
    assert np.array_equal(result.cpu(), table[[7, 3]])


def test_a_tensor_on_the_wrong_side_is_refused(graph):
    with pytest.raises(fc.PlacementError):
        fct.spmm(graph, uploaded(torch.zeros(500, 2)))
    with pytest.raises(fc.PlacementError):
        fct.spmm(graph.to("cuda:0"), torch.zeros(500, 2))


def test_a_worker_that_is_forked_after_cuda_has_started_samples_and_reads_files(graph, file, table, cached):
    ids = torch.arange(20).view(2, 10)
    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    loader = torch.utils.data.DataLoader(ids, None, collate_fn=fc.DiskFeature(file).read, **options)
    assert np.array_equal(torch.cat(list(loader)), table[:20])
    stores = fcg.FeatureStore({"x": cached(fc.DiskFeature(file))}), fcg.GraphStore(graph)
    for batch in fcg.NeighborLoader(stores, [2], ids[0], batch_size=5, **options):
        assert batch.x.is_cuda
        assert np.array_equal(batch.x.cpu(), table[batch.n_id])

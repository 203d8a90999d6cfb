"""torch owns the device memory that it receives. The simulator runs the tests that need none of torch's own kernels."""

import gc
import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import featcache as fc
import featcache.graphbolt as gb
import featcache.torch as fct

pytestmark = pytest.mark.skipif(fc.num_gpus() == 0 or not torch.cuda.is_available(), reason="torch has no GPU")
real_gpu = pytest.mark.skipif(
    fc.num_gpus() == 0 or "simulated" in fc.gpu_name(0), reason="it needs torch's own kernels"
)


def is_torchs(tensor):
    segments = torch.cuda.memory_snapshot()
    return any(0 <= tensor.data_ptr() - segment["address"] < segment["total_size"] for segment in segments)


def settled_memory():
    """What torch has allocated, without earlier tests' garbage and the dropped arrays that wait for a stream."""
    gc.collect()
    fc.release_idle_memory("cuda:0")
    return torch.cuda.memory_allocated()


def test_results_gradients_and_batches_are_in_torchs_memory(graph, table):
    x = torch.from_numpy(table).cuda().requires_grad_()
    result = fct.spmm(graph.to("cuda:0"), x)
    (gradient,) = torch.autograd.grad(result, x, x.detach())
    cache = fc.GpuCache(fc.MemoryFeature(table), "4KiB")
    batch = next(iter(fct.Loader(graph, cache, range(64), [3, 2], 16)))
    assert all(map(is_torchs, (result, gradient, cache.read(torch.arange(9).cuda()), batch.x)))


def test_a_dropped_result_goes_back_to_torch(graph):
    on_device, x = graph.to("cuda:0"), torch.zeros(500, 256).cuda()
    fct.spmm(on_device, x)
    before = settled_memory()
    result = fct.spmm(on_device, x)
    held = torch.cuda.memory_allocated() - before
    del result
    assert held >= 500 * 256 * 4
    assert torch.cuda.memory_allocated() == before


def test_a_graph_that_a_loader_sampled_goes_back_to_torch():
    graph = fc.Graph.from_pairs(np.random.default_rng(0).integers(500, size=(2, 100_000)), 500)
    fct.spmm(graph.to("cuda:0"), torch.zeros(500, 1).cuda())  # From here on, torch allocates.
    before = settled_memory()
    on_device = graph.to("cuda:0")
    held = torch.cuda.memory_allocated() - before
    assert sum(len(batch.seeds) for batch in fct.Loader(on_device, None, range(8), [2], 4)) == 8
    del on_device
    gc.collect()
    assert held >= 100_000 * 4
    assert torch.cuda.memory_allocated() - before < held / 10


def test_epochs_with_gradients_leave_no_memory_behind(graph, table):
    loader = fct.Loader(graph.to("cuda:0"), fc.GpuCache(fc.MemoryFeature(table), "4KiB"), range(64), [3, 2], 16)

    def held_after(epochs):
        for batch in itertools.chain(*[loader] * epochs):
            result = fct.spmm(batch.blocks[0], batch.x.requires_grad_())
            torch.autograd.grad(result, batch.x, result.detach())
            torch.cuda.synchronize()  # A dropped batch's memory is held until the stream has passed it.
        return torch.cuda.memory_allocated()

    start = settled_memory()
    warm = held_after(2) - start
    assert held_after(20) - start < 3 * warm


@pytest.mark.parametrize(
    "view", [lambda x: x[:12].T[:, :1].expand(12, 12), lambda x: x[:12].T, lambda x: x[:24:2, ::2]]
)
def test_expanded_and_transposed_tensors_give_the_result_of_packed_ones(view, table):
    pairs = torch.tensor([[0, 1, 5, 11], [3, 3, 0, 7]])
    graph, x = fc.Graph.from_pairs(pairs, 12), torch.from_numpy(table)
    assert_close(fct.spmm(graph.to("cuda:0"), view(x.cuda())).cpu(), fct.spmm(graph, view(x).contiguous()))


def test_graphbolt_reads_without_asking_for_stats(table, monkeypatch):
    feature = gb.gpu_cached_feature(gb.TorchBasedFeature(torch.from_numpy(table).pin_memory()), 4096)
    monkeypatch.setattr(type(feature.rows), "stats", lambda self: pytest.fail("stats() waits for the device"))
    *stages, last = feature.read_async(torch.tensor([7, 3]).cuda())
    assert len(stages) + 1 == feature.read_async_num_stages(torch.device("cuda"))
    assert np.array_equal(last.wait().cpu(), table[[7, 3]])


@real_gpu
def test_a_gradient_stays_whole_while_a_side_stream_reads_it():
    graph = fc.Graph.from_pairs(torch.arange(1000).repeat(2, 1).cuda(), 1000)
    side, x = torch.cuda.Stream(), torch.ones(1000, 64, device="cuda", requires_grad=True)
    twos = 2 * x.detach()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        hidden = x * 1
    torch.cuda.current_stream().wait_stream(side)
    loss = fct.spmm(graph, hidden).sum()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(torch.cuda.Stream()):  # backward() makes its caller's stream wait for all others.
        loss.backward()
    later = [fct.spmm(graph, twos) for _ in range(4)]
    torch.cuda.synchronize()
    assert_close(later[-1], twos)
    assert_close(x.grad, x.detach())


@real_gpu
def test_a_read_and_a_layer_with_its_gradient_replay_from_a_cuda_graph(graph, table):
    cache, on_device = fc.GpuCache(fc.MemoryFeature(torch.from_numpy(table).pin_memory()), "4KiB"), graph.to("cuda:0")
    ids, weight = torch.arange(500).cuda(), torch.ones(12, device="cuda", requires_grad=True)

    def step():
        result = fct.spmm(on_device, cache.read(ids) * weight, "mean")
        return result.detach(), *torch.autograd.grad(result.sum(), weight)

    step()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        replayed = step()
    for _ in range(3):
        ids.copy_(torch.randperm(500))
        captured.replay()
        assert_close(replayed, step(), rtol=0, atol=0)

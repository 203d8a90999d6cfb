import weakref

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric import nn, utils

import featcache as fc
import featcache.torch as fct

REDUCTIONS = ["sum", "mean", "max", "min"]
# Six sources, five destinations, a repeated edge, and none into node 3.
SMALL = [[5, 0, 2, 2, 1, 4, 3, 0, 5], [1, 1, 0, 0, 4, 2, 1, 4, 4]]


@pytest.fixture
def small(device):
    return fc.Graph.from_pairs(torch.tensor(SMALL, device=device), 5, 6)


@pytest.fixture
def doubles(device):
    return lambda *shape: torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def assert_same_with_gradients(ours, theirs, inputs, **tolerances):
    grad = torch.randn_like(theirs)
    assert_close(ours, theirs, **tolerances)
    assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(theirs, inputs, grad), **tolerances)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_aggregation_passes_gradcheck(reduce, small, doubles, device):
    assert gradcheck(lambda x: fct.spmm(small, x, reduce), doubles(6, 3))
    assert gradcheck(lambda x, w: fct.spmm(small, x, reduce, w), (doubles(6, 3), doubles(9)))
    assert gradcheck(lambda x, w: fct.spmm(small, x, reduce, w), (doubles(6, 2, 3), doubles(9, 2)))
    groups = fc.Segments.from_ids(torch.tensor([0, 0, 2, 2, 2, 3], device=device), 5)
    assert gradcheck(lambda x: fct.readout(groups, x, reduce), doubles(6, 3))


@pytest.mark.parametrize("heads", [(), (2,), (2, 3)])
def test_edge_operations_pass_gradcheck(heads, small, doubles):
    assert gradcheck(lambda u, v: fct.sddmm(small, u, v), (doubles(6, *heads, 3), doubles(5, *heads, 3)))
    assert gradcheck(lambda x: fct.edge_softmax(small, x), doubles(9, *heads))
    assert gradcheck(lambda w: fct.gcn_norm(small, w.exp()), doubles(9))


def test_sparse_bmm_passes_gradcheck_and_equals_the_dense_product(doubles, device):
    indices = torch.tensor([[2, 1, 1, 2, 2], [0, 1, 1, 1, 0], [3, 0, 0, 2, 1]], device=device)
    inputs = values, dense = doubles(5), doubles(3, 4, 2)
    assert gradcheck(lambda v, x: fct.sparse_bmm(indices, v, (3, 2, 4), x), inputs)
    full = values.new_zeros(3, 2, 4).index_put(tuple(indices), values, accumulate=True)
    assert_same_with_gradients(fct.sparse_bmm(indices, values, (3, 2, 4), dense), full @ dense, inputs)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_sage_and_pooling_equal_pygs(reduce, graph, edges, doubles, device):
    x, graph, edges = doubles(500, 6), graph.to(device), edges.to(device)
    layer = nn.SAGEConv(6, 4, aggr=reduce).to(device, torch.float64)
    ours = layer.lin_l(fct.spmm(graph, x, reduce)) + layer.lin_r(x)
    assert_same_with_gradients(ours, layer(x, edges), [x, *layer.parameters()])
    batch = torch.randint(30, (500,), device=device).sort().values
    pooled = fct.readout(fc.Segments.from_ids(batch, 32), x, reduce)
    assert_same_with_gradients(pooled, nn.resolver.aggregation_resolver(reduce)(x, batch, dim_size=32), [x])


def test_gcn_equals_pygs_on_an_undirected_graph(edges, doubles, device):
    x, edges = doubles(500, 6), utils.to_undirected(edges).to(device)
    graph = fc.add_self_loops(fc.Graph.from_pairs(edges, 500), only_missing=True)
    layer = nn.GCNConv(6, 4).to(device, torch.float64)
    ours = fct.spmm(graph, layer.lin(x), weights=fct.gcn_norm(graph, dtype=x.dtype)) + layer.bias
    assert_same_with_gradients(ours, layer(x, edges), [x, *layer.parameters()])


def test_attention_equals_pygs(graph, edges, doubles, device):
    x, graph, edges = doubles(500, 6), graph.to(device), edges.to(device)
    layer = nn.TransformerConv(6, 4, heads=2, root_weight=False).to(device, torch.float64)
    query, key, value = (linear(x).view(500, 2, 4) for linear in (layer.lin_query, layer.lin_key, layer.lin_value))
    ours = fct.spmm(graph, value, weights=fct.edge_softmax(graph, fct.sddmm(graph, key, query) / 2)).flatten(1)
    assert_same_with_gradients(ours, layer(x, edges), [x, layer.lin_key.weight, layer.lin_query.weight])


def test_edge_index_gives_the_edges_as_they_were_numbered(graph, edges):
    assert torch.equal(fct.edge_index(graph), edges)
    assert torch.equal(fct.edge_index(graph.without_edge_ids()), edges[:, edges[1].argsort(stable=True)])
    assert fct.edge_index(fc.Graph.from_edges([], [])).shape == (2, 0)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("result", [None, torch.float32])
def test_half_rows_get_gradients_of_their_own_dtype(reduce, half, result, small, device):
    x = torch.randperm(18, device=device).view(6, 3).to(half).requires_grad_()
    weights = torch.arange(1.0, 10, device=device).requires_grad_()
    ours = torch.autograd.grad(fct.spmm(small, x, reduce, weights, dtype=result).sum(), [x, weights])
    exact = torch.autograd.grad(fct.spmm(small, x.double(), reduce, weights).sum(), [x, weights])
    assert_close(ours, exact, rtol=0.02, atol=0)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_sddmm_of_half_sources_and_single_destinations_has_both_gradients(half, small, device):
    u = torch.randperm(18, device=device).view(6, 3).to(half).requires_grad_()
    v = torch.randperm(15, device=device).view(5, 3).float().requires_grad_()
    sources, destinations = fct.edge_index(small)
    assert_same_with_gradients(fct.sddmm(small, u, v), (u.float()[sources] * v[destinations]).sum(1), [u, v])


def test_a_lease_is_a_constant_that_autograd_does_not_hold(small, table, cached, device):
    lease = cached(fc.MemoryFeature(table)).acquire(range(6))
    rows = torch.from_numpy(table[:6]).to(device)
    weights, ends = torch.randn(9, device=device, requires_grad=True), rows[:5].clone().requires_grad_()
    assert_same_with_gradients(fct.sddmm(small, lease, ends), fct.sddmm(small, rows, ends), [ends])
    result = fct.spmm(small, lease, "max", weights)
    held = weakref.ref(lease)
    del lease
    assert held() is None
    assert_same_with_gradients(result, fct.spmm(small, rows, "max", weights), [weights])


def test_changing_what_the_backward_pass_reads_is_an_error_and_anything_else_is_not(small, doubles):
    x = doubles(6, 3)
    for reduce in ("sum", "max"):
        rows = x.clone()
        result = fct.spmm(small, rows, reduce).relu_()
        rows.zero_()
        if reduce == "max":
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                result.sum().backward()
        else:
            assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, fct.spmm(small, x).relu())))


@pytest.mark.filterwarnings("ignore")
def test_other_derivatives_and_traces_are_errors_and_not_constants(small, doubles):
    x = doubles(6, 3)
    for result in (fct.spmm(small, x, "max"), fct.gcn_norm(small, x.flatten()[:9].exp())):
        (grad,) = torch.autograd.grad(result.square().sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="only once"):
            grad.sum().backward()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward mode"):
        fct.spmm(small, forward_ad.make_dual(x.detach(), x.detach()))
    with pytest.raises(RuntimeError, match="traced"):
        torch.jit.trace(lambda rows: fct.spmm(small, rows), x.detach())


def test_a_compiled_model_gives_the_same(small, device):
    embedding = fct.Embedding(fc.MemoryFeature(torch.randn(9, 3, device=device)))
    scale = torch.randn(3, device=device, requires_grad=True)

    def model(ids):
        return fct.spmm(small, embedding(ids) * scale, "mean").tanh()

    assert_same_with_gradients(torch.compile(model, backend="eager")(torch.arange(6)), model(torch.arange(6)), [scale])


def test_operations_work_under_checkpointing_and_autocast(small, device):
    x, linear = torch.randn(6, 3, device=device, requires_grad=True), torch.nn.Linear(3, 4, device=device)

    def layer(rows):
        return fct.spmm(small, linear(rows), "max")

    assert_same_with_gradients(torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False), layer(x), [x])
    with torch.autocast(x.device.type, torch.bfloat16):
        mixed = layer(x)
    assert mixed.dtype == torch.bfloat16
    assert_close(mixed.float(), layer(x), rtol=0.05, atol=0.05)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_linear_operations_and_the_softmax_have_second_derivatives(reduce, small, doubles, device):
    groups = fc.Segments.from_ids(torch.tensor([0, 0, 2, 2, 2, 3], device=device), 5)
    indices = torch.tensor([[2, 1, 1, 2, 2], [0, 1, 1, 1, 0], [3, 0, 0, 2, 1]], device=device)
    assert gradgradcheck(lambda x: fct.spmm(small, x, reduce), doubles(6, 3))
    assert gradgradcheck(lambda x, w: fct.spmm(small, x, reduce, w), (doubles(6, 2, 3), doubles(9, 2)))
    assert gradgradcheck(lambda x, w: fct.spmm(small, x, reduce, w, per_edge=True), (doubles(9, 3), doubles(9)))
    assert gradgradcheck(lambda x: fct.readout(groups, x, reduce), doubles(6, 3))
    assert gradgradcheck(lambda u, v: fct.sddmm(small, u, v), (doubles(6, 2, 3), doubles(5, 2, 3)))
    assert gradgradcheck(lambda x: fct.edge_softmax(small, x), doubles(9, 2))
    assert gradgradcheck(lambda x: fct.edge_softmax(small, x), doubles(9))
    assert gradgradcheck(lambda v, x: fct.sparse_bmm(indices, v, (3, 2, 4), x), (doubles(5), doubles(3, 4, 2)))


@pytest.mark.parametrize("dtypes", ["float32 bfloat16", "float16 bfloat16", "float32 float64", "float64 float16"])
def test_sddmm_promotes_its_operands_under_autocast(dtypes, small, device):
    u, v = (
        torch.randint(9, (count, 3), device=device).to(getattr(torch, name)).requires_grad_()
        for count, name in zip((6, 5), dtypes.split(), strict=True)
    )
    sources, destinations = fct.edge_index(small)
    with torch.autocast(u.device.type, torch.bfloat16):
        ours = fct.sddmm(small, u, v)
    assert_same_with_gradients(ours, (u[sources] * v[destinations]).sum(1), [u, v], rtol=0.03, atol=0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_compiled_graph_serves_batch_after_batch(backend, graph, table, cached, device):
    scale = torch.randn(12, device=device, requires_grad=True)

    def model(blocks, lease, groups):
        hidden = fct.spmm(blocks[0], lease, "mean", fct.gcn_norm(blocks[0])) * scale
        attention = fct.edge_softmax(blocks[1], fct.sddmm(blocks[1], hidden, hidden[: blocks[1].num_nodes]))
        return fct.readout(groups, fct.spmm(blocks[1], hidden, "max", attention), "mean")

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    groups = fc.Segments.from_ids(torch.arange(10, device=device) // 4)
    # More batches than torch would compile anew for. Inductor takes seconds for each compilation.
    seeds = torch.arange(150 if backend == "aot_eager" else 10)
    for batch in fc.Loader(graph, cached(fc.MemoryFeature(table)), seeds, [3, 3], 10):
        inputs = batch.blocks, batch.features, groups
        assert_same_with_gradients(compiled(*inputs), model(*inputs), [scale], rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_backward_pass_outlives_its_graph(doubles, device):
    def model(graph, x, values):
        indices = torch.cat([torch.zeros_like(values, dtype=torch.int64)[None], fct.edge_index(graph)])
        return fct.sparse_bmm(indices, values, (1, 6, 5), fct.spmm(graph, x, "sum", fct.gcn_norm(graph, values))[None])

    inputs = doubles(6, 3), doubles(9).detach().abs().requires_grad_()
    results = [
        function(fc.Graph.from_pairs(torch.tensor(SMALL, device=device), 5, 6), *inputs)
        for function in (torch.compile(model, fullgraph=True, backend="aot_eager"), model)
    ]
    assert_same_with_gradients(*results, inputs)


def test_the_profiler_names_each_operation(small, doubles):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        fct.spmm(small, doubles(6, 3), weights=fct.edge_softmax(small, doubles(9))).sum().backward()
    names = sorted(event.name.removeprefix("featcache::") for event in profile.events() if "featcache::" in event.name)
    assert names == ["edge_softmax", "edge_softmax_grad", "spmm", "spmm_rows_grad", "spmm_weights_grad"]


def test_writing_into_a_tensor_that_a_backward_pass_needs_is_torchs_error(table, small):
    rows, buffer, layer = fc.MemoryFeature(table), torch.empty(5, 12), torch.nn.Linear(12, 1)
    for write in (
        lambda: rows.read(range(5), out=buffer),
        lambda: rows.read(range(5), out=fc.asarray(buffer)),
        lambda: fc.spmm(small.to("cpu"), table[:6], out=buffer),
        lambda: fc.HostCache(fc.MemoryFeature(buffer), 1000).update([0], table[:1]),
        lambda: fc.MemoryFeature(buffer).update_async([0], table[:1]).wait(),
    ):
        loss = layer(buffer).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with pytest.raises(ValueError, match="requires a gradient"):
        rows.read([0], out=layer.weight)
    with torch.no_grad():
        assert torch.equal(rows.read([0], out=layer.weight), torch.from_numpy(table[:1]))
    with torch.inference_mode():
        assert torch.equal(rows.read([0], out=torch.empty(1, 12)), layer.weight)

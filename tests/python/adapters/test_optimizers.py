"""The optimisers and EmbeddingBag beside torch's and FBGEMM's, with write-back, prefetching and checkpoints."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import featcache as fc
import featcache.torch as fct
from featcache import _native

OURS = {
    "sgd": fct.SparseSGD,
    "adagrad": fct.SparseAdagrad,
    "adam": fct.SparseAdam,
    "row_wise_adagrad": fct.RowWiseAdagrad,
}
TORCHS = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad, "adam": torch.optim.SparseAdam}


def batch(step, width=12):
    """Ids, of which the low ones repeat often, and a gradient for each."""
    random = torch.Generator().manual_seed(step)
    return (torch.rand(64, generator=random) ** 3 * 500).long(), torch.randn(64, width, generator=random)


def train(embedding, optimizer, steps, width=12):
    for step in steps:
        ids, gradient = batch(step, width)
        rows = embedding(ids)
        rows.backward(gradient.to(rows.device))
        optimizer.step()
        optimizer.zero_grad()


def trained_by_torch(table, kind):
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(table), freeze=False, sparse=kind == "adam")
    train(embedding, TORCHS[kind](embedding.parameters(), lr=0.05), range(100))
    return embedding.weight.detach()


def trained_by_fbgemm(table):
    """Its row-wise step on the CPU ignores weight decay, so that is checked only against the formula, in C++."""
    tables = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    module = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
        optimizer=tables.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.05,
    )
    module.split_embedding_weights()[0].copy_(torch.from_numpy(table))
    for ids, gradient in map(batch, range(100)):
        module(ids, torch.arange(len(ids) + 1)).backward(gradient)
    return module.split_embedding_weights()[0]


@pytest.fixture
def written_back(file, tmp_path):
    return lambda name="u": fc.HostCache(fc.DiskFeature(file, tmp_path / name), "8KiB", write_back=True)


@pytest.mark.parametrize("kind", TORCHS)
@pytest.mark.parametrize("home", ["memory", "write-back"])
def test_a_hundred_steps_equal_torchs(kind, home, table, written_back):
    embedding = fct.Embedding(fc.MemoryFeature(table.copy()) if home == "memory" else written_back())
    train(embedding, OURS[kind](embedding, lr=0.05), range(100))
    assert_close(embedding(range(500)), trained_by_torch(table, kind))


def test_a_hundred_row_wise_steps_equal_fbgemms(table, written_back):
    embedding = fct.Embedding(written_back())
    train(embedding, fct.RowWiseAdagrad(embedding, lr=0.05), range(100))
    assert_close(embedding(range(500)), trained_by_fbgemm(table))


@pytest.mark.skipif(fc.num_gpus() == 0, reason="there is no GPU")
@pytest.mark.parametrize("kind", OURS)
def test_cuda_steps_equal_torchs_and_fbgemms(kind, table):
    """Without autograd, whose own kernels the simulator cannot run."""
    expected = trained_by_torch(table, kind) if kind in TORCHS else trained_by_fbgemm(table)
    rows = fc.GpuCache(fc.MemoryFeature(fc.asarray(table, "pinned")), "30%", write_back=True)
    optimizer = _native.TrainedTable.create(rows._native, _native.Optimizer[kind], None, None)
    options = _native.StepOptions(0.05, 1e-10 if kind == "adagrad" else 1e-8, 0.9, 0.999, 0)
    for step in range(100):
        ids, gradient = (fc.asarray(part.numpy(), "cuda:0") for part in batch(step))
        rows.read(ids)
        optimizer.step(ids._native, gradient._native, None, None, options, 0)
    assert_close(torch.tensor(rows.read().to("cpu").numpy()), expected)


@pytest.mark.parametrize("kind", ["sgd", "adagrad"])
def test_weight_decay_equals_torchs_for_the_rows_that_are_used(kind, table):
    ours = fct.Embedding(fc.MemoryFeature(table.copy()))
    theirs = torch.nn.Embedding.from_pretrained(torch.tensor(table[:50]), freeze=False)
    for embedding, optimizer in (
        (ours, OURS[kind](ours, lr=0.1, weight_decay=0.3)),
        (theirs, TORCHS[kind](theirs.parameters(), lr=0.1, weight_decay=0.3)),
    ):
        for _ in range(10):
            optimizer.zero_grad()
            embedding(torch.arange(50)).square().sum().backward()
            optimizer.step()
    assert_close(ours(range(500)), torch.cat([theirs.weight, torch.from_numpy(table[50:])]))


def test_several_tables_have_their_own_settings_state_and_steps(table):
    together, apart = ([fct.Embedding(fc.MemoryFeature(table.copy())) for _ in range(2)] for _ in range(2))
    optimizer = fct.SparseAdam(together, lr=0.1)
    optimizer.param_groups[1]["lr"] = 0.2
    train(lambda ids: together[0](ids) + together[1](ids), optimizer, range(3))
    train(together[1], optimizer, [3])
    resumed = fct.SparseAdam(together)
    resumed.load_state_dict(optimizer.state_dict())
    together, resumed = copy.deepcopy((together, resumed))
    train(together[1], resumed, [4])
    for ours, alone, rate, steps in zip(together, apart, (0.1, 0.2), (3, 5), strict=True):
        train(alone, fct.SparseAdam(alone, lr=rate), range(steps))
        assert torch.equal(ours(range(500)), alone(range(500)))
    with pytest.raises(ValueError, match="same table"):
        fct.SparseSGD([apart[0], fct.Embedding(apart[0].feature)], lr=1)


@pytest.mark.parametrize("home", ["memory", "write-back"])
@pytest.mark.parametrize("padding_idx", [None, 0, -499])
@pytest.mark.parametrize("form", ["sum", "mean", "max", "weights", "trained weights", "two dimensions", "last offset"])
def test_bags_equal_torchs(form, padding_idx, home, table, written_back):
    options = {"mode": form if form in ("mean", "max") else "sum", "padding_idx": padding_idx}
    options["include_last_offset"] = form == "last offset"
    ours = fct.EmbeddingBag(fc.MemoryFeature(table.copy()) if home == "memory" else written_back(), **options)
    theirs = torch.nn.EmbeddingBag.from_pretrained(torch.tensor(table), freeze=False, **options)
    offsets = torch.tensor([0, 0, 1, 20, 20, 50, 64])
    results = []
    for bags, optimizer in ((ours, fct.SparseSGD(ours, 0.1)), (theirs, torch.optim.SGD(theirs.parameters(), 0.1))):
        weights = torch.linspace(-1, 1, 64, requires_grad=form == "trained weights") if "weights" in form else None
        for passes in ([0], [1, 2]):
            optimizer.zero_grad()
            for ids, _ in map(batch, passes):
                pooled = bags(ids.view(16, 4)) if form == "two dimensions" else bags(ids, offsets, weights)
                pooled.sin().sum().backward()
            optimizer.step()
        results.append([pooled, getattr(weights, "grad", None)])
    assert_close(*results, rtol=1e-4, atol=1e-4)
    assert_close(ours.feature.read(torch.arange(500)), theirs.weight, rtol=1e-4, atol=1e-4)


def test_a_padding_row_is_read_and_never_trained(table):
    embedding = fct.Embedding(fc.MemoryFeature(table.copy()), padding_idx=0)
    train(embedding, fct.SparseAdam(embedding, weight_decay=1), range(2))
    assert (embedding([0, 1]).detach().numpy() == table[:2]).all(1).tolist() == [True, False]


def test_adam_counts_a_step_of_nothing_but_padding(table):
    ours = fct.Embedding(fc.MemoryFeature(table.copy()), padding_idx=0)
    theirs = torch.nn.Embedding.from_pretrained(torch.tensor(table), freeze=False, sparse=True, padding_idx=0)
    for embedding, optimizer in ((ours, fct.SparseAdam(ours, 0.1)), (theirs, TORCHS["adam"](theirs.parameters(), 0.1))):
        for ids in ([1, 2], [0, 0], [2, 3]):
            optimizer.zero_grad()
            embedding(torch.tensor(ids)).square().sum().backward()
            optimizer.step()
    assert_close(ours(range(500)), theirs.weight)


def test_scaled_gradients_survive_a_failed_step_and_a_pickle():
    embedding = fct.Embedding(fc.MemoryFeature(torch.zeros(2, 1)))
    optimizer, scaler = fct.SparseSGD(embedding, lr=1), torch.amp.GradScaler("cpu")
    for ids in fct.Prefetcher([[0]], {embedding: lambda ids: ids}):
        scaler.scale(embedding(ids).sum()).backward()
    optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="learning rate is -1"):
        scaler.step(optimizer)
    optimizer.param_groups[0]["lr"] = 1
    scaler.step(optimizer)
    scaler.update()
    scaler.scale(embedding([1]).sum()).backward()
    scaler.unscale_(optimizer)
    embedding, optimizer = pickle.loads(pickle.dumps((embedding, optimizer)))
    optimizer.step()
    assert embedding([0, 1]).tolist() == [[-1], [-1]]


@pytest.mark.parametrize(("own", "other"), [("sgd", "adagrad"), ("adam", "sgd"), ("adagrad", "row_wise_adagrad")])
def test_another_optimisers_checkpoint_is_refused_and_changes_nothing(own, other, table):
    embedding = fct.Embedding(fc.MemoryFeature(table))
    optimizer = OURS[own](embedding, lr=0.1)
    with pytest.raises(ValueError, match=r"another kind|the values are"):
        optimizer.load_state_dict(OURS[other](embedding, lr=0.7).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.1


def test_bags_that_make_no_sense_are_refused(table):
    bags, ids = fct.EmbeddingBag(fc.MemoryFeature(table)), torch.arange(4)
    for arguments, message in [
        ((ids,), "offsets of one"),
        ((ids.view(2, 2), [0]), "no offsets"),
        ((ids, [1]), "ascend from 0"),
        ((ids, [0, 5]), "ascend from 0"),
        ((ids, [0], torch.ones(4)), 'need mode="sum"'),
    ]:
        with pytest.raises(ValueError, match=message):
            bags(*arguments)
    with pytest.raises(IndexError, match="500"):
        bags([[500]])
    with pytest.raises(ValueError, match="padding_idx is 500"):
        fct.EmbeddingBag(bags.feature, padding_idx=500)


def test_a_prefetcher_changes_no_result_and_reads_each_row_once(tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((20_000, 32), np.float32))
    ids = torch.randperm(20_000)[:6400]
    results = []
    for ahead in (None, 0, 3):
        rows = fc.HostCache(fc.DiskFeature(tmp_path / "wide.npy", tmp_path / str(ahead)), "10%", write_back=True)
        bags = fct.EmbeddingBag(rows)
        optimizer, loader = fct.SparseAdagrad(bags), DataLoader(ids.view(-1, 4), 16)
        batches = loader if ahead is None else fct.Prefetcher(loader, {bags: lambda batch: batch}, ahead)
        assert len(batches) == 100
        for some in batches:
            bags(some).square().sum().backward()
            optimizer.step()
        assert rows.stats().tiers[0].misses == optimizer.sums.stats().tiers[0].misses == len(ids)
        results.append(rows.read(ids))
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2]) and (results[0] < 1).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", OURS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_run_that_is_restored_repeats_the_original_bit_for_bit(kind, order, written_back, tmp_path):
    def start(name):
        embedding = fct.Embedding(written_back(name), checkpoints=tmp_path / "saved")
        return embedding, OURS[kind](embedding, lr=0.05)

    run = start("u")
    train(*run, range(10))
    torch.save([part.state_dict() for part in run], saved := io.BytesIO())
    train(*run, range(10, 30))
    original = run[0](range(500))
    for parts in (run, start("elsewhere")):
        states = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
        for part, state in list(zip(parts, states, strict=True))[::order]:
            part.load_state_dict(state)
        train(*parts, range(10, 30))
        assert torch.equal(parts[0](range(500)), original)

    with pytest.raises(ValueError, match="checkpoints="):
        fct.Embedding(run[0].feature).load_state_dict(states[0])
    fc.prune_checkpoints(tmp_path / "saved", keep=0)
    with pytest.raises(OSError, match="pruned"):
        run[0].load_state_dict(states[0])


@pytest.mark.filterwarnings("error")
def test_the_folder_and_the_checkpoint_of_the_first_adagrad_resume_with_write_back(table, file, written_back, tmp_path):
    """That one kept its sums in a plain KvFeature, and its checkpoints had no weight decay."""
    with (
        fc.DiskFeature(file, tmp_path / "u") as rows,
        fc.KvFeature(tmp_path / "u/adagrad", 12, "float32", missing="zeros") as sums,
    ):
        embedding = fct.Embedding(rows)
        optimizer = fct.SparseAdagrad(embedding, lr=0.05, sums=sums)
        train(embedding, optimizer, range(50))
        saved = {
            "state": {},
            "param_groups": [{"lr": 0.05, "eps": 1e-10, "params": [0]}],
            "sums": optimizer.state_dict()["sums"],
        }
    embedding = fct.Embedding(written_back())
    optimizer = fct.SparseAdagrad(embedding)
    optimizer.load_state_dict(saved)
    train(embedding, optimizer, range(50, 100))
    assert_close(embedding(range(500)), trained_by_torch(table, "adagrad"))
    with pytest.raises(ValueError, match="state_cache"):
        fct.SparseAdagrad(embedding, sums=fc.MemoryFeature(np.zeros_like(table)))


def test_a_dot_product_of_new_keys_learns(tmp_path):
    table = fc.KvFeature(tmp_path / "keys", 8, "float32", missing="random", seed=3)
    embedding = fct.Embedding(fc.HostCache(table, "4KiB", write_back=True))
    optimizer, keys = fct.SparseAdam(embedding, lr=0.05), np.array([2**64 - 1, 7], np.uint64)
    for _ in range(150):
        loss = (embedding(keys).prod(0).sum() - 2) ** 2
        loss.backward()
        optimizer.step()
    assert loss < 1e-3
    assert (table.num_keys(), table.list_keys().tolist(), table.list_keys(8, 1).tolist()) == (2, [7, -1], [-1])
    table.erase([7])
    assert table.list_keys().tolist() == [-1]

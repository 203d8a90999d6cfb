import copy
import io
import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import featcache as fc
import featcache.torch as fct

OPTIMIZERS = {"sgd": (fct.SparseSGD, torch.optim.SGD), "adagrad": (fct.SparseAdagrad, torch.optim.Adagrad)}


def train(embedding, optimizer, steps):
    """Ids repeat within a call and between two, and gradients add up over two backward passes."""
    for step in steps:
        ids = torch.from_numpy(np.random.default_rng(step).integers(60, size=(2, 2, 5, 8)))
        optimizer.zero_grad()
        for first, second in ids:
            (embedding(first).mul_(2) * embedding(second)).sin().sum().backward()
        optimizer.step()


def reference(table, kind, steps, **options):
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(table), freeze=False)
    train(embedding, OPTIMIZERS[kind][1](embedding.parameters(), lr=0.05, **options), steps)
    return embedding.weight.detach()


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("home", ["memory", "disk", "kv"])
def test_training_through_the_tiers_equals_torchs(kind, home, table, tmp_path, cached):
    table = table.astype(np.float64)
    if home == "kv":
        rows = fc.KvFeature(tmp_path / "keys", (12,), "float64")
        rows.update(range(500), table)
    else:
        np.save(tmp_path / "doubles.npy", table)
        rows = (
            fc.DiskFeature(tmp_path / "doubles.npy", tmp_path / "u")
            if home == "disk"
            else fc.MemoryFeature(table.copy())
        )
    embedding = fct.Embedding(cached(rows))
    train(embedding, OPTIMIZERS[kind][0](embedding, lr=0.05), range(5))
    assert_close(embedding(torch.arange(500)).cpu(), reference(table, kind, range(5)))


def test_a_killed_run_resumes_from_its_folder_with_its_sums(file, table, tmp_path):
    script = f"""
import os, sys
sys.path.insert(0, {os.path.dirname(__file__)!r})
from test_embedding import fc, fct, train
embedding = fct.Embedding(fc.HostCache(fc.DiskFeature(*sys.argv[1:]), "4KiB"))
optimizer = fct.SparseAdagrad(embedding, lr=0.05)
train(embedding, optimizer, range(3))
os.kill(os.getpid(), 9)
"""
    killed = subprocess.run([sys.executable, "-c", script, file, tmp_path / "u"], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed, unbroken = fct.Embedding(fc.DiskFeature(file, tmp_path / "u")), fct.Embedding(fc.MemoryFeature(table))
    train(resumed, fct.SparseAdagrad(resumed, lr=0.05), range(3, 6))
    train(unbroken, fct.SparseAdagrad(unbroken, lr=0.05), range(6))
    assert np.array_equal(resumed.feature.read(), table)
    assert (tmp_path / "u/adagrad/store.json").exists()


def test_a_checkpoint_holds_tables_that_are_in_memory_and_no_others(file, table, tmp_path):
    def start(rows):
        embedding = fct.Embedding(rows)
        return embedding, fct.SparseAdagrad(embedding, lr=0.05)

    def checkpoint(parts):
        torch.save([part.state_dict() for part in parts], saved := io.BytesIO())
        return torch.load(io.BytesIO(saved.getvalue()), weights_only=True)

    first, second = start(fc.MemoryFeature(table.copy())), start(fc.MemoryFeature(np.zeros_like(table)))
    train(*first, range(3))
    states = checkpoint(first)
    train(*first, range(3, 6))
    for part, state in zip(second, states, strict=True):
        part.load_state_dict(state)
    train(*second, range(3, 6))
    assert np.array_equal(first[0].feature.read(), second[0].feature.read())

    stored = start(fc.DiskFeature(file, tmp_path / "u"))
    train(*stored, range(2))
    states = checkpoint(stored)
    assert states[0]["_extra_state"].nbytes < table.nbytes / 10
    with pytest.raises(ValueError, match="has no rows"):
        second[0].load_state_dict(states[0])
    stored[0].feature.close()
    reopened = start(fc.DiskFeature(file, tmp_path / "u"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for part, state in zip(reopened, states, strict=True):
            part.load_state_dict(state)
    train(*reopened, [2])
    for parts in (reopened, start(fc.DiskFeature(file, tmp_path / "another"))):
        with pytest.warns(UserWarning, match="not as it was at the checkpoint"):
            parts[0].load_state_dict(states[0])


def test_a_copy_of_a_model_in_memory_trains_by_itself_and_any_other_names_the_cure(table):
    embedding = fct.Embedding(fc.MemoryFeature(torch.from_numpy(table).bfloat16()))
    first = embedding, fct.SparseAdagrad(embedding, lr=0.05)
    train(*first, [0])
    second = copy.deepcopy(first)
    train(*second, [1])
    assert not torch.equal(*(parts[0](range(500)) for parts in (first, second)))
    train(*first, [1])
    assert torch.equal(*(parts[0](range(500)) for parts in (first, second)))
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(fct.Embedding(fc.HostCache(embedding.feature, 100)))


@pytest.mark.parametrize("aggregate", [None, "mean"])
def test_a_loader_that_reads_ahead_trains_on_the_newest_rows(aggregate, graph, file, table, tmp_path, cached, device):
    embedding = fct.Embedding(cached(fc.DiskFeature(file, tmp_path / "u")))
    weight = torch.tensor(table, device=device, requires_grad=True)
    optimizers = fct.SparseSGD(embedding, lr=0.1), torch.optim.SGD([weight], lr=0.1)
    for batch in fct.Loader(graph, embedding, range(200), [4], 20, aggregate=aggregate):
        block, rows = batch.blocks[0], weight[batch.input_nodes]
        ours = batch.aggregated if aggregate else fct.spmm(block, batch.x, "mean")
        for mean, own in ((ours, batch.x), (fct.spmm(block, rows, "mean"), rows)):
            (mean * own[: block.num_nodes]).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(embedding(torch.arange(500)), weight)
    assert not np.allclose(weight.detach().cpu(), table)


def test_schedulers_zero_grad_and_freezing_work_as_for_parameters():
    table = torch.zeros(3, 1, dtype=torch.bfloat16)
    embedding = fct.Embedding(fc.MemoryFeature(table))
    optimizer = fct.SparseSGD(embedding, lr=1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    for row in range(3):
        embedding([0, 1, 2]).sum().backward()
        optimizer.zero_grad()
        ids = np.array([row])
        loss = embedding(ids).sum()
        ids[:] = 0
        optimizer.step(loss.backward)
        optimizer.step()
        scheduler.step()
    assert table.flatten().tolist() == [-1, -0.5, -0.25]
    assert embedding([]).shape == (0, 1)
    assert embedding(2).shape == (1,)
    assert not embedding.requires_grad_(False)([0]).requires_grad


def test_every_64_bit_key_is_trained(tmp_path):
    embedding = fct.Embedding(fc.KvFeature(tmp_path / "keys", (2,), "float32", missing="zeros"))
    optimizer, keys = fct.SparseAdagrad(embedding, lr=1), np.array([2**64 - 1, 2**63, 5, 2**63], np.uint64)
    embedding(keys).sum().backward()
    optimizer.step()
    assert embedding.feature.read(keys).tolist() == [[-1, -1]] * 4
    assert optimizer.sums.read(keys)[:, 0].tolist() == [1, 4, 1, 4]


def test_what_cannot_be_trained_is_refused_before_the_first_step(file, table):
    with pytest.raises(ValueError, match="must be floats, not int64"):
        fct.Embedding(fc.MemoryFeature(np.arange(3)))
    with pytest.raises(ValueError, match="without a folder for updates"):
        fct.SparseSGD(fct.Embedding(fc.DiskFeature(file)), lr=1)
    assert not fct.Embedding(fc.DiskFeature(file))([0]).requires_grad
    embedding = fct.Embedding(fc.MemoryFeature(table))
    for sums, message in [
        (fc.HostCache(embedding.feature, 100), "another table"),
        (fc.MemoryFeature(np.zeros((499, 12), np.float32)), "for each row"),
        (fc.DiskFeature(file), "cannot update the sums"),
    ]:
        with pytest.raises(ValueError, match=message):
            fct.SparseAdagrad(embedding, sums=sums)
    with pytest.raises(ValueError, match="one embedding"):
        fct.SparseSGD(embedding, lr=1).add_param_group({"params": [torch.zeros(1, requires_grad=True)]})
    with pytest.raises(ValueError, match="lr is nan"):
        fct.SparseSGD(embedding, lr=float("nan"))
    with pytest.raises(ValueError, match=r"must be \(12,\) float32"):
        fct.SparseAdagrad(embedding, sums=fc.MemoryFeature(np.zeros((500, 12))))
    with pytest.raises(ValueError, match="must be integers"):
        embedding([0.5])


@pytest.mark.filterwarnings("error")
def test_a_checkpoint_of_version_one_still_knows_its_table(tmp_path):
    np.save(tmp_path / "t.npy", np.arange(24, dtype=np.float32).reshape(6, 4))
    embedding = fct.Embedding(fc.DiskFeature(tmp_path / "t.npy"))
    stored = [1, -3097887684998813371, 0, 1, 2, 3, 4, 5]
    embedding.load_state_dict({"_extra_state": torch.tensor(stored)})
    with pytest.raises(ValueError, match="version 2"):
        embedding.load_state_dict({"_extra_state": torch.tensor([2, *stored[1:]])})


@pytest.fixture
def model():
    inner = torch.nn.Sequential(fct.Embedding(fc.MemoryFeature(torch.ones(4, 2))))
    return torch.nn.Sequential(inner, torch.nn.Linear(2, 1))


def test_a_parent_freezes_thaws_and_clears_an_embedding(model):
    embedding = model[0][0]
    optimizer = fct.SparseSGD(embedding, lr=1)
    assert not model.requires_grad_(False)([0]).requires_grad
    model.requires_grad_()([1]).sum().backward()
    model.zero_grad()
    embedding([2]).sum().backward()
    optimizer.step()
    assert embedding(range(4))[:, 0].tolist() == [1, 1, 0, 1]
    assert len(list(model.parameters())) == 2


def test_an_embedding_that_only_torchs_optimiser_was_given_is_an_error(model):
    dense = torch.optim.Adam(model.parameters())
    model([0]).sum().backward()
    with pytest.raises(fc.Error, match="SparseSGD or SparseAdagrad, or freeze"):
        dense.step()
    sparse = fct.SparseSGD(model[0][0], lr=1)
    model([0]).sum().backward()
    dense.step()
    dense.zero_grad()
    sparse.step()
    assert model[0]([0]).tolist() != [[1, 1]]


@pytest.mark.parametrize("unscales_first", [False, True])
def test_a_gradient_scaler_unscales_steps_and_skips_those_that_overflow(unscales_first):
    embedding = fct.Embedding(fc.MemoryFeature(torch.ones(3, 1)))
    optimizer, scaler = fct.SparseSGD(embedding, lr=0.5), torch.amp.GradScaler("cpu")
    for row, factor in enumerate([1, float("inf"), 3]):
        scaler.scale(embedding([row]).sum() * factor).backward()
        if unscales_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert embedding(range(3)).flatten().tolist() == [0.5, 1, -0.5]
    assert scaler.get_scale() == 32768


def test_loading_a_checkpoint_warns_whichever_rows_have_changed(file, tmp_path):
    embedding = fct.Embedding(fc.DiskFeature(file, tmp_path / "u"))
    optimizer = fct.SparseSGD(embedding, lr=1)
    for row in (1, 400):
        state = embedding.state_dict()
        embedding([row]).sum().backward()
        optimizer.step()
    with pytest.warns(UserWarning, match="undoes no later step"):
        embedding.load_state_dict(state)


@pytest.mark.filterwarnings("error")
def test_a_checkpoint_of_version_three_still_knows_its_table(tmp_path):
    np.save(tmp_path / "t.npy", np.arange(24, dtype=np.float32).reshape(6, 4))
    embedding, stored = fct.Embedding(fc.DiskFeature(tmp_path / "t.npy")), [3, -3097887684998813371, 0, *range(6)]
    embedding.load_state_dict({"_extra_state": torch.tensor(stored)})
    assert embedding.state_dict()["_extra_state"].tolist() == stored


def test_adagrads_sums_go_into_the_tables_folder_wherever_it_is_now(file, tmp_path):
    embedding = fct.Embedding(fc.DiskFeature(file, tmp_path / "u"))
    (tmp_path / "u").rename(tmp_path / "moved")
    fct.SparseAdagrad(embedding)
    assert (tmp_path / "moved/adagrad").exists() and not (tmp_path / "u").exists()


def test_clipping_an_optimisers_parameters_leaves_the_step_as_it_is():
    embedding = fct.Embedding(fc.MemoryFeature(torch.zeros(1, 1)))
    optimizer = fct.SparseSGD(embedding, lr=1)
    embedding([0]).sum().div(1024).backward()
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.01)
    torch.nn.utils.clip_grad_value_(optimizer.param_groups[0]["params"], 0.01)
    optimizer.step()
    assert embedding([0]).item() == -1 / 1024


def test_a_copy_of_a_model_needs_an_optimiser_of_its_own(model):
    trained, _ = copy.deepcopy((model, fct.SparseSGD(model[0][0], lr=1)))
    trained([0]).sum().backward()
    torch.optim.Adam(trained.parameters()).step()
    alone = copy.deepcopy(model)
    alone([0]).sum().backward()
    with pytest.raises(fc.Error, match="SparseSGD"):
        torch.optim.Adam(alone.parameters()).step()

"""Scenarios for rank_scenarios.py: one cache for all ranks, shards of a whole file, and embeddings trained together."""

import shutil
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.testing import assert_close

import featcache as fc
import featcache.torch as fct
from featcache.distributed import ShardedTable
from featcache.torch import _optimizers, _sharded_checkpoints
from featcache.torch._sharded_table import Request

SCENARIOS = []
OPTIMIZERS = (fct.SparseSGD, fct.SparseAdagrad, fct.RowWiseAdagrad, fct.SparseAdam)


def scenario(function):
    SCENARIOS.append(function)
    return function


def gathered(own):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, own)
    return values


def whole_file(job, **options):
    return fc.DiskFeature(job.folder / "dataset/features.npy", **options)


def trained_table(job, name, write_back=True):
    disk = whole_file(job, updates=job.folder / f"{name}-{job.rank}")
    return ShardedTable(fc.HostCache(disk, "20%", write_back=write_back))


def ids_of_ranks(job, step):
    """With repeats, and at times none of the last rank's rows."""
    random = np.random.default_rng(step)
    return torch.from_numpy(random.integers(500 if step % 3 else 100, size=(job.world, 8, 3)))


def train(embedding, optimizer, batches):
    for ids in batches:
        embedding(ids).sin().sum(-1).mean().backward()
        optimizer.step()


def all_rows(embedding):
    with torch.no_grad():
        return embedding(torch.arange(500)).cpu()


def own_batches(job, steps):
    return [ids_of_ranks(job, step)[job.rank] for step in steps]


@scenario
def ranks_hold_one_copy_of_a_shared_cache(job):
    cache = fc.HostCache(whole_file(job), "40%", shared=str(job.folder))
    for _ in range(3):
        for batch in job.loader(cache):
            assert np.array_equal(batch.x.cpu(), job.rows[batch.input_nodes.cpu()])
    cache.warm_up([])
    own = cache.stats().tiers[0]
    assert sum(gathered(own.swept_rows)) == own.capacity_rows
    inodes = {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:featcache" in line}
    assert len(inodes) == 1
    assert gathered(inodes) == [inodes] * job.world


@scenario
def each_rank_serves_a_range_of_the_whole_file(job):
    cache = fc.HostCache(whole_file(job), "100%")
    table = ShardedTable(cache)
    assert table.num_rows == 500
    job.check_read(table, np.random.default_rng(job.rank).integers(500, size=5000))
    each = -(-500 // job.world)
    assert set(cache.cached_ids() // each) == {job.rank}
    for batch in job.loader(ShardedTable(whole_file(job), 500)):
        assert np.array_equal(batch.x.cpu(), job.rows[batch.input_nodes.cpu()])
    with pytest.raises(ValueError, match="is a shard; give num_rows"):
        ShardedTable(fc.DiskFeature(job.shard))
    if job.world > 1:
        with pytest.raises(ValueError, match="give num_rows"):
            ShardedTable(fc.MemoryFeature(job.rows[: 500 - job.last]))
        with pytest.raises(ValueError, match="different rows"):
            ShardedTable(fc.MemoryFeature(job.rows[job.rank :: job.world][:100]))


@scenario
def the_trainers_thread_routes_only_the_first_batches(job):
    route, threads = Request._route, []

    def noting_the_thread(self, ids):
        threads.append(threading.current_thread() is threading.main_thread())
        return route(self, ids)

    loader = job.loader(job.table, lookahead=1, batches_in_flight=2)
    with mock.patch.object(Request, "_route", noting_the_thread):
        assert len(list(loader)) == len(threads)
    assert threads == [True] * 3 + [False] * (len(loader) - 3)


@scenario
def pygs_loaders_read_sharded_tables(job):
    import featcache.pyg as fcg  # noqa: PLC0415

    labels = torch.arange(500)
    store = fcg.FeatureStore({"x": ShardedTable(whole_file(job)), "z": job.table, "y": labels, "w": job.data.features})
    assert np.array_equal(store.get_tensor(None, "x", torch.tensor([job.rank, 499])), job.rows[[job.rank, 499]])
    with pytest.raises(ValueError, match="optimiser"):
        store.update_tensor(torch.zeros(1, 12), None, "x", torch.tensor([0]))
    stores, seeds = (store, fcg.GraphStore(job.data.graph)), labels[job.rank :: job.world][:160]
    loader = fcg.NeighborLoader(stores, [3, 2], input_nodes=seeds, batch_size=4, shuffle=True, num_workers=job.rank % 2)
    with mock.patch.object(ShardedTable, "read", side_effect=AssertionError("it was not read ahead")):
        for _ in range(2):
            batches = list(loader)
            assert len(batches) == 40
            for batch in batches:
                assert torch.equal(batch.y, batch.n_id)
                for name in "xzw":
                    assert np.array_equal(batch[name].cpu(), job.rows[batch.n_id])
    with pytest.raises(ValueError, match="cannot be packed"):
        fcg.NeighborLoader(stores, [3], packed=job.folder / "packed")


@scenario
def training_equals_that_of_one_rank_with_the_total_batch(job):
    for number, kind in enumerate(OPTIMIZERS):
        alone = fct.Embedding(fc.MemoryFeature(job.rows.copy()), padding_idx=7)
        train(alone, kind(alone, 0.05), [ids_of_ranks(job, step) for step in range(12)])
        assert not np.allclose(all_rows(alone), job.rows, atol=1e-3)
        shard = fc.MemoryFeature(torch.tensor(job.rows[job.rank :: job.world], device=job.device))
        for table in (trained_table(job, f"equal{number}", write_back=number % 2 == 0), ShardedTable(shard, 500)):
            together = fct.Embedding(table, padding_idx=7)
            batches = fct.Prefetcher(own_batches(job, range(12)), {together: lambda ids: ids})
            train(together, kind(together, 0.05), batches)
            assert_close(all_rows(together), all_rows(alone), rtol=0, atol=1e-4)


@scenario
def bags_train_beside_ddp_as_on_one_rank(job):
    def model_over(rows):
        torch.manual_seed(0)
        return torch.nn.Sequential(fct.EmbeddingBag(rows), torch.nn.Linear(12, 1).to(job.device))

    def run(model, bags, batches):
        optimizers = torch.optim.SGD(model.parameters(), 0.1), fct.SparseAdagrad(bags, 0.05)
        for ids in batches:
            model.zero_grad()
            model(ids).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()

    alone, together = (
        model_over(kind(fc.MemoryFeature(torch.tensor(job.rows, device=job.device))))
        for kind in (lambda rows: rows, ShardedTable)
    )
    run(alone, alone[0], [ids_of_ranks(job, step).flatten(0, 1) for step in range(10)])
    run(torch.nn.parallel.DistributedDataParallel(together), together[0], own_batches(job, range(10)))
    for own, expected in zip(together.state_dict().values(), alone.state_dict().values(), strict=True):
        assert_close(own.cpu(), expected.cpu(), rtol=0, atol=1e-4)


@scenario
def a_loader_gives_the_rows_of_the_latest_step(job):
    embedding = fct.Embedding(trained_table(job, "loader"))
    optimizer = fct.SparseSGD(embedding, 1.0)
    for batch in job.loader(embedding):
        assert_close(batch.x.detach().cpu(), all_rows(embedding)[batch.input_nodes.cpu()])
        batch.x.square().mean().backward()
        optimizer.step()
    assert not np.allclose(all_rows(embedding), job.rows)


@scenario
def a_rank_without_gradients_or_with_an_overflow_keeps_in_step(job):
    embedding = fct.Embedding(ShardedTable(fc.MemoryFeature(np.zeros((500, 2), np.float32))))
    optimizer, scaler = fct.SparseSGD(embedding, job.world), torch.amp.GradScaler("cpu")
    optimizer.step()
    rows = embedding(torch.tensor([499, 0]))
    if job.rank == 0:
        rows.sum().backward()
    optimizer.step()
    expected = torch.zeros(500, 2).index_fill_(0, torch.tensor([499, 0]), -1)
    assert_close(all_rows(embedding), expected)
    scaler.scale(embedding(torch.tensor([1])).sum() * (torch.inf if job.last else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert_close(all_rows(embedding), expected)
    if job.world > 1:
        scaler.scale(embedding(torch.tensor([1])).sum()).backward()
        with pytest.raises(ValueError, match="ShardedGradScaler"):
            scaler.step(optimizer)
    optimizer.zero_grad()
    scaler = ShardedGradScaler("cpu")
    for factor in (torch.inf if job.last else 1, 1):
        scaler.scale(embedding(torch.tensor([1])).sum() * factor).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15
    assert_close(all_rows(embedding), expected.index_fill_(0, torch.tensor([1]), -job.world))


@scenario
def a_step_that_fails_on_one_owner_raises_on_all_and_is_made_up_for(job):
    embedding = fct.Embedding(ShardedTable(fc.MemoryFeature(np.zeros((500, 2), np.float32))))
    optimizer = fct.SparseSGD(embedding, 1.0)
    zeros = embedding.state_dict()

    def fail_a_step():
        embedding(torch.tensor([0, 499])).sum().backward()
        fault = fc.errors.IoError("the disk is full") if job.last else None
        with (
            mock.patch.object(_optimizers, "note_write", side_effect=fault),
            pytest.raises(OSError, match="the disk is full"),
        ):
            optimizer.step()

    fail_a_step()
    optimizer.step()
    assert_close(all_rows(embedding)[[0, 499]], torch.full((2, 2), -1.0))
    fail_a_step()
    assert_close(embedding.state_dict()["_extra_state"][[0, 499]], torch.full((2, 2), -2.0))
    fail_a_step()
    embedding.load_state_dict(zeros)
    optimizer.step()
    assert not all_rows(embedding).any()


@scenario
def sparse_keys_train_together(job):
    def keys(name):
        return fc.KvFeature(job.folder / f"{name}-{job.rank}", (4,), "float32", missing="random")

    alone, together = fct.Embedding(keys("keys-alone")), fct.Embedding(ShardedTable(keys("keys")))
    batches = [ids_of_ranks(job, step) * -(2**40 + 1) for step in range(5)]
    train(alone, fct.SparseAdam(alone, 0.05), batches)
    train(together, fct.SparseAdam(together, 0.05), [ids[job.rank] for ids in batches])
    assert_close(together(batches[1]).detach(), alone(batches[1]).detach(), rtol=0, atol=1e-4)
    assert sum(gathered(together.feature.num_keys())) == alone.feature.num_keys()


@scenario
def a_restored_run_repeats_the_original(job):
    in_memory = ShardedTable(fc.MemoryFeature(job.rows[job.rank :: job.world].copy()), 500)
    for table in (trained_table(job, "restored"), in_memory):
        embedding = fct.Embedding(table, checkpoints=job.folder / "restored")
        optimizer = fct.SparseAdam(embedding, 0.05)
        train(embedding, optimizer, own_batches(job, range(4)))
        # Any rank's will do for all.
        saved = gathered((embedding.state_dict(), optimizer.state_dict()))[0]
        train(embedding, optimizer, own_batches(job, range(4, 8)))
        original = all_rows(embedding)
        embedding.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        train(embedding, optimizer, own_batches(job, range(4, 8)))
        assert torch.equal(all_rows(embedding), original)


@scenario
def a_checkpoint_is_whole_on_all_ranks_or_on_none(job):
    folder, table = job.folder / "whole", trained_table(job, "whole")
    embedding = fct.Embedding(table, checkpoints=folder)
    optimizer = fct.SparseSGD(embedding, 1.0)

    def parts():
        dist.barrier()
        found = sorted(path.name for path in folder.glob("*-rank-*")), list(folder.glob(".pending/*"))
        dist.barrier()
        return found

    saved = embedding.state_dict()
    whole, _ = parts()
    assert len(whole) == job.world
    fault = fc.errors.IoError("the disk is full") if job.last else fc.save_checkpoint
    with mock.patch.object(_sharded_checkpoints, "save_checkpoint", side_effect=fault), pytest.raises(OSError):
        embedding.state_dict()
    assert parts() == (whole, [])

    # What ranks leave that are killed after all have saved, and before.
    own = folder / whole[job.rank]
    if job.rank > 0:
        own = own.rename(folder / ".pending" / own.name)
    shutil.copytree(own, folder / ".pending" / f"1-rank-{job.rank}-of-{job.world}")
    fct.Embedding(table, checkpoints=folder)
    assert parts() == (whole, [])

    train(embedding, optimizer, own_batches(job, [1]))
    trained = all_rows(embedding)
    with pytest.warns(UserWarning, match="not as it was"):
        embedding.load_state_dict({"_extra_state": torch.tensor([6, job.world] + [0] * job.world)})
    with pytest.raises(ValueError, match="of 9 ranks"):
        embedding.load_state_dict({"_extra_state": torch.tensor([5, 9, 1])})
    with pytest.raises(ValueError, match="of a sharded table"):
        fct.Embedding(embedding.feature, checkpoints=folder).load_state_dict(saved)
    if job.last:
        shutil.rmtree(folder / whole[job.rank])
    with pytest.raises(OSError, match="pruned"):
        embedding.load_state_dict(saved)
    assert torch.equal(all_rows(embedding), trained)


@scenario
def a_folder_is_refused_in_another_ranks_place(job):
    def open_folder(rank, group=None, **options):
        return ShardedTable(whole_file(job, updates=job.folder / f"placed-{rank}", **options), group=group)

    embedding = fct.Embedding(open_folder(job.rank))
    train(embedding, fct.SparseSGD(embedding, 1.0), own_batches(job, [1]))
    trained = all_rows(embedding)
    embedding.feature.close()
    assert torch.equal(open_folder(job.rank, read_only=True).read(torch.arange(500)), trained)
    if job.world > 1:
        assert (job.folder / f"placed-{job.rank}/shard-v1-rank-{job.rank}-of-{job.world}").exists()
        with pytest.raises(ValueError, match="serves other rows"):
            open_folder((job.rank + 1) % job.world, read_only=True)
        alone = dist.new_group([0])
        if job.rank == 0:
            with pytest.raises(ValueError, match="rank 0 of 1, which serves other rows"):
                open_folder(0, alone, read_only=True)


@scenario
def a_bad_argument_on_one_rank_raises_on_all(job):
    bags = fct.EmbeddingBag(ShardedTable(whole_file(job)))
    with pytest.raises(ValueError, match="integers"):
        fct.Embedding(job.table)(torch.tensor([1.5 if job.last else 1]))
    with pytest.raises(ValueError, match="offsets"):
        bags(torch.tensor([1, 2]), torch.tensor([int(job.last)]))
    assert_close(bags(torch.tensor([[job.rank]])), torch.from_numpy(job.rows[[job.rank]]))

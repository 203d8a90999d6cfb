"""What each rank of test_distributed.py does. It runs every scenario in turn, and writes down how each ended."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import training_scenarios
from torch.testing import assert_close

import featcache as fc
import featcache.torch as fct
from featcache._pipeline import Pipeline
from featcache.distributed import RankError, ShardedTable

SCENARIOS = [*training_scenarios.SCENARIOS]


def scenario(function):
    SCENARIOS.append(function)
    return function


class Job:
    def __init__(self, folder):
        self.folder, self.rank, self.world = folder, dist.get_rank(), dist.get_world_size()
        self.last = self.rank == self.world - 1
        self.device = "cuda:0" if fc.num_gpus() > 0 and torch.cuda.is_available() else "cpu"
        self.data = fc.Dataset.open(folder / "dataset")
        self.rows = self.data.features.read(np.arange(500))
        self.shard = folder / f"shards/shard-{self.rank}-of-{self.world}.npy"
        self.table = self.open()

    def open(self, disk=None, **options):
        host = fc.HostCache(disk or fc.DiskFeature(self.shard), "50%")
        return ShardedTable(host if self.device == "cpu" else fc.GpuCache(host, "30%"), 500, **options)

    def loader(self, rows, graph=None, **options):
        options = {"labels": self.data.labels, "rank": self.rank, "world_size": self.world} | options
        return fct.Loader(graph or self.data.graph, rows, range(241), [3, 2], 10, **options)

    def check_read(self, table, ids):
        assert np.array_equal(table.read(torch.as_tensor(ids, dtype=torch.int64)).cpu(), self.rows[ids])


def assert_same_batch(batch, expected):
    for name in ("seeds", "input_nodes", "x", "aggregated", "y"):
        assert_close(getattr(batch.to("cpu"), name), getattr(expected, name))


@scenario
def rows_equal_those_of_one_process(job):
    random = np.random.default_rng(job.rank)
    for count in (0, 1, 700 * job.rank, 0 if job.last else 40, 3000):
        job.check_read(job.table, random.integers(500, size=count))
    job.check_read(job.table, np.arange(0, 500, job.world))  # All from one rank.
    job.check_read(job.table, np.arange(job.rank, 500, job.world))


@scenario
def results_are_of_the_kind_of_the_ids(job):
    table = ShardedTable(fc.DiskFeature(job.shard), 500)
    assert (table.num_rows, table.row_shape, table.dtype, table.device) == (500, (12,), "float32", "cpu")
    for ids in (np.array([499, 0, 0], np.int32), np.arange(9, dtype=np.uint8)[::-2]):
        rows = table.read(ids)
        assert isinstance(rows, np.ndarray)
        assert np.array_equal(rows, job.rows[ids])
    assert table.read([]).shape == (0, 12)
    assert np.array_equal(table.read([4, 2]).numpy(), job.rows[[4, 2]])


@scenario
def any_dtype_and_shape_and_a_rank_without_rows(job):
    whole = torch.arange(42).view(7, 2, 3)
    for rows in (whole.bfloat16(), whole[:, 0, 0] > 20, whole[:1].short(), whole[:, :0].float()):
        table = ShardedTable(fc.MemoryFeature(rows[job.rank :: job.world].contiguous().to(job.device)), len(rows))
        ids = torch.tensor([len(rows) - 1, 0, 0], device=job.device)
        assert_close(table.read(ids).cpu(), rows[ids.cpu()])


@scenario
def each_distinct_row_travels_once(job):
    ids = np.random.default_rng(job.rank).integers(500, size=5000)
    with mock.patch.object(job.table._ranks, "exchange", wraps=job.table._ranks.exchange) as exchange:
        job.check_read(job.table, ids)
    received = sum(call.args[2].nbytes for call in exchange.call_args_list)
    assert 500 * 48 <= received <= 1.1 * 500 * (48 + 4)


@scenario
def a_bad_id_on_one_rank_raises_on_all(job):
    whose = "^id" if job.last else f"^on rank {job.world - 1}: id"
    for bad in (500, -1):
        with pytest.raises(IndexError, match=f"{whose} {bad} "):
            job.table.read([3, bad] if job.last else [3])
    for bad in ([1.5], [[1]], None):
        with pytest.raises((fc.Error, TypeError)):
            job.table.read(bad if job.last else [3])
    job.check_read(job.table, [7, 8])


@scenario
def a_failed_read_on_one_rank_raises_on_all(job):
    file = job.folder / f"copy{job.rank}.npy"
    file.write_bytes(job.shard.read_bytes())
    table = ShardedTable(fc.DiskFeature(file), 500)
    if job.last:
        os.truncate(file, 4096)
    with pytest.raises(OSError, match=f"copy{job.world - 1}.npy"):
        table.read(range(500) if job.rank == 0 else [])
    file.write_bytes(job.shard.read_bytes())
    job.check_read(table, np.arange(500))


@scenario
def shards_that_do_not_fit_are_refused_on_all_ranks(job):
    own = job.rows[job.rank :: job.world]
    with pytest.raises(ValueError, match=f"rank {job.world - 1} must have"):
        ShardedTable(fc.MemoryFeature(own[1:] if job.last else own), 500)
    if job.world > 1:
        with pytest.raises(ValueError, match="float64"):
            ShardedTable(fc.MemoryFeature(own.astype(float) if job.last else own), 500)
        with pytest.raises(ValueError, match=f"rank {max(job.rank, 1)} has opened .*shard-0-of"):
            job.open(fc.DiskFeature(job.shard.with_name(f"shard-0-of-{job.world}.npy")))


@scenario
def a_subgroup_has_a_table_of_its_own(job):
    members = list(range(job.world))[-2:]
    group = dist.new_group(members)
    if job.rank not in members:
        with pytest.raises(ValueError, match="not a member"):
            ShardedTable(job.data.features, 500, group)
    else:
        own = job.rows[members.index(job.rank) :: len(members)]
        for _ in range(2):
            job.check_read(ShardedTable(fc.MemoryFeature(own), 500, group), [job.rank, 499, 10])
    job.check_read(job.open(), [job.rank, 499])


@scenario
def ranks_share_out_the_seeds_of_one_dataset(job):
    torch.manual_seed(job.rank)
    seeds = [None] * job.world
    dist.all_gather_object(seeds, [batch.seeds.tolist() for batch in job.loader(job.data.features)])
    assert len({len(batches) for batches in seeds}) == 1
    assert sorted(seed for batches in seeds for batch in batches for seed in batch) == list(range(241))


@scenario
def the_loader_gives_the_batches_that_it_does_from_one_file(job):
    for options in ({}, {"aggregate": "mean", "lookahead": 0, "batches_in_flight": 1}):
        sharded, plain = (job.loader(rows, seed=1, **options) for rows in (job.table, job.data.features))
        for batch, expected in zip(sharded, plain, strict=True):
            assert str(batch.x.device) == batch.blocks[0].device == job.device
            assert_same_batch(batch, expected)
            job.check_read(job.table, [job.rank])
        abandoned = iter(sharded)
        next(abandoned)
        for loader in (sharded, plain):
            loader.resume(5, 3)
        with pytest.raises(ValueError, match="abandoned"):
            next(abandoned)
        for batch, expected in zip(sharded, plain, strict=True):
            assert_same_batch(batch, expected)


@scenario
def a_batch_that_fails_on_one_rank_raises_on_all_and_the_epoch_goes_on(job):
    loader, take, calls = job.loader(job.table), fc.Loader._next, []

    def third_fails(self, epoch):
        calls.append(take(self, epoch))
        if job.last and len(calls) == 3:
            raise fc.errors.IoError("a damaged graph")
        return calls[-1]

    with mock.patch.object(fc.Loader, "_next", third_fails):
        batches = iter(loader)
        next(batches), next(batches)
        with pytest.raises(OSError, match="a damaged graph"):
            next(batches)
        assert len(list(batches)) == len(loader) - 3


@scenario
def an_interrupted_wait_for_rows_fails_only_its_own_batch(job):
    take, calls = Pipeline.take, []

    def third_is_interrupted(self):
        calls.append(self)
        if job.last and len(calls) == 3:
            raise TimeoutError("the alarm rang")
        return take(self)

    loader = job.loader(job.table)
    with mock.patch.object(Pipeline, "take", third_is_interrupted):
        batches = iter(loader)
        next(batches), next(batches)
        with pytest.raises(Exception, match="the alarm rang"):
            next(batches)
        rest = list(batches)
    assert len(rest) == len(loader) - 3
    for batch in rest:
        assert np.array_equal(batch.x.cpu(), job.rows[batch.input_nodes.cpu()])


@scenario
def prefetching_does_not_cross_the_collectives_of_ddp(job):
    layers = torch.nn.Sequential(*(torch.nn.Linear(12, 12) for _ in range(4))).to(job.device)
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1e-4)
    optimizer, random = torch.optim.SGD(model.parameters(), 0.01), np.random.default_rng(job.rank)
    loaders = job.loader(job.table), job.loader(job.open(), lookahead=1)
    for _ in range(3):
        for first, second in zip(*loaders, strict=True):
            time.sleep(random.exponential(0.002))
            assert np.array_equal(second.x.cpu(), job.rows[second.input_nodes.cpu()])
            optimizer.zero_grad()
            model(first.x).square().mean().backward()
            optimizer.step()
    weights = [None] * job.world
    dist.all_gather_object(weights, layers[0].weight.tolist())
    assert weights == weights[:1] * job.world


@scenario
def ranks_that_are_out_of_step_are_told_so(job):
    if job.world == 1:
        return
    table = job.open()
    with pytest.raises(RankError, match="out of step"):
        list(job.loader(table, max_batches=3 if job.last else 4))
    with pytest.raises(RankError, match="out of step"):
        table.read([1])


@scenario
def a_rank_that_is_interrupted_gives_errors_and_no_wrong_rows(job):
    table = job.open(timeout=float("inf"))
    job.check_read(table, [1])
    agree = table._ranks.agree

    def interrupted_before_the_rows(step, *arguments):
        numbers = agree(step, *arguments)
        if job.last and step % 2 == 1:
            raise KeyboardInterrupt
        return numbers

    with (
        mock.patch.object(table._ranks, "agree", interrupted_before_the_rows),
        pytest.raises(KeyboardInterrupt if job.last else RankError),
    ):
        table.read(range(500))
    with pytest.raises(RankError):
        table.read([1])


@scenario
def ctrl_c_ends_the_wait_for_another_rank(job):
    table = job.open()
    if job.rank == 0 and not job.last:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            table.read([1])
    dist.barrier()


@scenario
def a_rank_that_does_not_come_is_an_error_after_the_timeout(job):
    disk = fc.DiskFeature(job.shard)  # The timeout also covers the ranks' meeting, which a busy disk must not delay.
    dist.barrier()
    table = job.open(disk, timeout=3)
    if not job.last:
        # The second to notice may instead hear that the first has given up.
        with pytest.raises(RankError, match="within 3 s" if job.world == 2 else "within 3 s|given up"):
            table.read([1])
    dist.barrier()


@scenario
def a_rank_that_is_killed_is_an_error_without_waiting_for_the_timeout(job):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun would end the others before they notice.
    batches = iter(job.loader(job.table))
    next(batches)
    dist.barrier()
    if not job.last:
        with pytest.raises(RankError, match="has ended"):
            list(batches)
    return batches


def main():
    folder = Path(sys.argv[1])
    dist.init_process_group(os.environ.get("FEATCACHE_TEST_BACKEND", "gloo"))
    job, outcomes = Job(folder), {}
    for run in SCENARIOS:
        try:
            _unfinished = run(job)
            outcomes[run.__name__] = "passed"
        except (Exception, pytest.fail.Exception):
            outcomes[run.__name__] = traceback.format_exc()
        (folder / f"rank{job.rank}.json").write_text(json.dumps(outcomes))
    if job.last:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()

"""Real ranks on loopback, started by torchrun."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rank_scenarios

import featcache as fc
from featcache.distributed import ShardedTable

EXAMPLE = Path(__file__).parents[3] / "examples/python/ddp_graphsage.py"
#: Far below the table's own timeout, so that a rank which waits for that fails the test.
SECONDS = 150


def torchrun(ranks, *arguments):
    launch = ["-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, *launch, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", *map(str, arguments)]
    # On its timeout, torchrun is asked to end, and so ends its ranks.
    return subprocess.run(
        ["timeout", str(SECONDS), *command],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=False,
    )


def featcache(*arguments):
    subprocess.run([os.environ["FEATCACHE_PROGRAM"], *map(str, arguments)], check=True, capture_output=True)


# NCCL refuses two ranks on one GPU.
@pytest.fixture(scope="module", params=[1] if os.environ.get("FEATCACHE_TEST_BACKEND") == "nccl" else [2, 3])
def job(request, tmp_path_factory):
    folder, ranks = tmp_path_factory.mktemp("job"), request.param
    featcache("generate", folder / "dataset", "--nodes", 500, "--width", 12)
    featcache("shard", folder / "dataset", folder / "shards", "--world-size", ranks)
    log = torchrun(ranks, rank_scenarios.__file__, folder).stderr
    files = [folder / f"rank{rank}.json" for rank in range(ranks)]
    return [json.loads(file.read_text()) if file.exists() else {} for file in files], log


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in rank_scenarios.SCENARIOS])
def test_on_every_rank(name, job):
    outcomes, log = job
    for rank, outcome in enumerate(outcomes):
        assert outcome.get(name) == "passed", f"rank {rank}: {outcome.get(name, log)}"


def test_ranks_exit_cleanly_in_the_middle_of_an_epoch(tmp_path):
    (tmp_path / "leave.py").write_text(
        """
import numpy as np, torch.distributed as dist, featcache as fc, featcache.torch as fct, featcache.distributed
dist.init_process_group("gloo")
graph = fc.Graph.from_pairs(np.random.default_rng(0).integers(20_000, size=(2, 400_000)))
table = fc.distributed.ShardedTable(fc.MemoryFeature(np.ones((10_000, 256), np.float32)), 20_000)
for batch in fct.Loader(graph, table, range(20_000), [10, 10], 512):
    break
"""
    )
    result = torchrun(2, tmp_path / "leave.py")
    assert result.returncode == 0, result.stderr


def test_a_killed_job_resumes_from_a_whole_checkpoint(tmp_path):
    """Each step takes 1 from every row. The last rank dies between a checkpoint's phases, or at any moment."""
    np.save(tmp_path / "start.npy", np.zeros((200, 4), np.float32))
    (tmp_path / "train.py").write_text(
        """
import itertools, os, pathlib, signal, sys, threading, torch, torch.distributed as dist
import featcache as fc, featcache.torch as fct
from featcache.distributed import RankError, ShardedTable
from featcache.torch import _sharded_checkpoints

os.chdir(sys.argv[1])
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun would end rank 0 before it notices.
dist.init_process_group("gloo")
rank, ids, saved = dist.get_rank(), torch.arange(200), pathlib.Path("saved.pt")
disk = fc.DiskFeature("start.npy", updates=f"trained-{rank}")
table = fct.Embedding(ShardedTable(fc.HostCache(disk, "50%", write_back=True)), checkpoints="checkpoints")
optimizer = fct.SparseSGD(table, 1.0)
first, state = torch.load(saved) if saved.exists() else (0, table.state_dict())
table.load_state_dict(state)
assert (table(ids) == -first).all()
parts = [part.name.split("-")[0] for part in pathlib.Path("checkpoints").glob("*-rank-*")]
assert all(parts.count(name) == 2 for name in parts) and not os.listdir("checkpoints/.pending")
dist.barrier()
print("resumed", flush=True)
die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
try:
    for step in itertools.count(first + 1) if sys.argv[2] != "never" else ():
        if rank == 1 and step == first + 3 and sys.argv[2] == "between":
            _sharded_checkpoints._move_into_place = die
        elif rank == 1 and step == first + 3:
            threading.Timer(0.05, die).start()
        table(ids).sum().backward()
        optimizer.step()
        state = table.state_dict()
        if rank == 0:
            torch.save((step, state), saved)
except RankError:
    print("told", flush=True)
"""
    )
    for moment in ("between", "any", "never"):
        result = torchrun(2, tmp_path / "train.py", tmp_path, moment)
        assert result.stdout.count("resumed") == 2, result.stderr
        assert ("told" in result.stdout) == (moment != "never"), result.stderr


def test_a_table_needs_a_process_group(table):
    with pytest.raises(ValueError, match="init_process_group"):
        ShardedTable(fc.MemoryFeature(table), 500)


def test_ddp_reaches_the_accuracy_of_one_process_on_cora(cora, tmp_path):
    parts = ("edges", "features", "labels", "train", "test")
    featcache("import", tmp_path / "cora", *(f"--{part}={cora / part}.npy" for part in parts))
    featcache("shard", tmp_path / "cora", tmp_path, "--world-size", 2)

    def accuracy(ranks, *options):
        result = torchrun(ranks, EXAMPLE, tmp_path / "cora", "--runs", 3, "--epochs", 10, *options)
        assert result.returncode == 0, result.stderr
        return float(re.search(r"accuracy: ([\d.]+)%", result.stdout)[1])

    alone = accuracy(1)
    assert alone > 75
    assert np.isclose(accuracy(2, "--shards", tmp_path), alone, rtol=0, atol=2)

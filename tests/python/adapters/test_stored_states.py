"""What released versions saved under torch must load in every later one. Never change or remake tests/stored."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from test_distributed import torchrun

import featcache as fc
import featcache.pyg
import featcache.torch as fct

ROWS = torch.arange(24.0).view(6, 4)
#: The change that two steps of Adam, with a rate of 1 and gradients of 1, have made.
TRAINED = ROWS - torch.tensor([[0], [2], [0], [0], [2], [0]])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "stored/version1", tmp_path / "stored"))


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_an_embedding_and_its_adam(stored, place):
    rows = fc.DiskFeature("dataset/features.npy", "new") if place == "disk" else fc.MemoryFeature(torch.zeros(6, 4))
    table = fct.Embedding(rows, checkpoints="torch/checkpoints" if place == "disk" else None)
    optimizer = fct.SparseAdam(table)
    saved = torch.load(f"torch/adam-{place}.pt", weights_only=True)
    table.load_state_dict(saved["table"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.testing.assert_close(table(torch.arange(6)), TRAINED)
    # With the saved rate, moments and number of steps, a third step takes 1 more.
    table(torch.tensor([1])).sum().backward()
    optimizer.step()
    torch.testing.assert_close(table(torch.tensor(1)), TRAINED[1] - 1)


def test_the_places_of_loaders(stored):
    data, saved = fc.Dataset.open("dataset"), torch.load("torch/loaders.pt", weights_only=True)
    graph = featcache.pyg.FeatureStore({"x": data.features}), featcache.pyg.GraphStore(data.graph)
    loaders = {
        "native": (fc.Loader(data.graph, data.features, np.arange(6), [1], 2, shuffle=False), "seeds"),
        "torch": (fct.Loader(data.graph, data.features, np.arange(6), [1], 2, shuffle=False), "seeds"),
        "pyg": (featcache.pyg.NeighborLoader(graph, [1], input_nodes=torch.arange(6), batch_size=2), "input_id"),
    }
    for name, (loader, seeds) in loaders.items():
        loader.load_state_dict(saved[name])
        assert [getattr(batch, seeds).tolist() for batch in loader] == [[2, 3], [4, 5]], name


def test_the_folders_and_the_checkpoints_of_two_ranks(stored):
    Path("load.py").write_text(
        f"""
import pytest, torch, torch.distributed as dist, warnings
import featcache as fc, featcache.torch as fct
from featcache.distributed import ShardedTable

warnings.filterwarnings("error", "the sharded table")
dist.init_process_group("gloo")
rank, ids, trained = dist.get_rank(), torch.arange(6), torch.tensor({TRAINED.tolist()})
saved = torch.load("sharded/states.pt", weights_only=True)

with fc.DiskFeature("dataset/features.npy", f"sharded/trained-{{1 - rank}}", read_only=True) as swapped:
    with pytest.raises(ValueError, match="serves other rows"):
        ShardedTable(swapped)
dist.barrier()
for folder, state in (("sharded/trained", "without_rows"), ("new", "in_a_folder")):
    with fc.DiskFeature("dataset/features.npy", f"{{folder}}-{{rank}}") as rows:
        table = fct.Embedding(ShardedTable(rows), checkpoints="sharded/checkpoints")
        table.load_state_dict(saved[state])
        torch.testing.assert_close(table(ids), trained)
"""
    )
    result = torchrun(2, "load.py")
    assert result.returncode == 0, result.stderr

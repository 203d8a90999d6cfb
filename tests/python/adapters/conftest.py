import os
from pathlib import Path

import numpy as np
import pytest
import torch

import featcache as fc


@pytest.fixture
def device():
    return "cuda:0" if fc.num_gpus() > 0 and torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def edges():
    """Among the table's 500 nodes, in no order, with repeats, and with none into the last ten."""
    random = np.random.default_rng(1)
    return torch.from_numpy(np.stack([random.integers(500, size=4000), random.integers(490, size=4000)]))


@pytest.fixture
def graph(edges):
    return fc.Graph.from_pairs(edges, 500)


@pytest.fixture
def cora():
    folder = Path(os.environ.get("FEATCACHE_TEST_GRAPHS", Path(__file__).parents[4] / "shared/data")) / "cora"
    if not folder.is_dir():
        pytest.skip("there is no Cora")
    return folder

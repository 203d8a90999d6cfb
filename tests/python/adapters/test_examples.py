import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples/python"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def imported(tmp_path):
    def run(folder, *parts):
        options = [word for part in parts for word in (f"--{part}", folder / f"{part}.npy")]
        subprocess.run([os.environ["FEATCACHE_PROGRAM"], "import", tmp_path / "dataset", *options], check=True)
        return tmp_path / "dataset"

    return run


@pytest.fixture
def communities(tmp_path, table, imported):
    """Edges join nodes of one label, which the features hint at."""
    nodes = np.arange(500)
    sources = nodes.repeat(4)
    table[nodes, nodes % 5] += 1
    edges = np.stack([sources, (sources + 5 * np.random.default_rng(0).integers(100, size=2000)) % 500])
    for name, values in {"edges": edges, "features": table, "labels": nodes % 5}.items():
        np.save(tmp_path / name, values)
    return imported(tmp_path, "edges", "features", "labels")


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]


def test_pygs_graphsage_reaches_78_percent_on_cora(cora, imported, run_example):
    dataset = imported(cora, "edges", "features", "labels", "train", "test")
    output = run_example("pyg_graphsage.py", dataset, "--seeds", 5)
    assert float(re.search(r"mean test accuracy: ([\d.]+)%", output)[1]) >= 78, output


def test_graphsage_learns(communities, run_example, device):
    losses = losses_in(run_example("graphsage.py", communities, "--epochs", 8, "--device", device))
    assert losses[-1] < losses[0] / 2


def test_embeddings_go_on_from_the_last_run(communities, run_example, tmp_path):
    first, second = (losses_in(run_example("embedding.py", communities, tmp_path / "out")) for _ in range(2))
    assert second[0] < first[-2] < first[0]


def test_skip_gram_finds_the_communities_and_resumes_bit_for_bit(communities, run_example, tmp_path):
    for out, epochs in (("whole", 6), ("resumed", 2), ("resumed", 6)):
        run_example("skip_gram.py", communities, tmp_path / out, "--epochs", epochs, "--batch-size", 50)
    rows, labels = np.load(tmp_path / "whole/rows.npy"), np.load(tmp_path / "whole/nodes.npy") % 5
    assert np.array_equal(rows, np.load(tmp_path / "resumed/rows.npy"))
    centres = np.stack([rows[labels == label].mean(0) for label in range(5)])
    assert ((rows @ centres.T).argmax(1) == labels).mean() > 0.9
    assert len(list((tmp_path / "resumed/checkpoints").iterdir())) == 1


def test_the_saved_embeddings_tell_the_communities_apart(communities, run_example, tmp_path, device):
    run_example("node_embeddings.py", communities, tmp_path / "out.npy", "--memory", "1MiB", "--device", device)
    embeddings, labels = np.load(tmp_path / "out.npy"), np.arange(500) % 5
    centres = np.stack([embeddings[labels == label].mean(0) for label in range(5)])
    assert (np.linalg.norm(embeddings[:, None] - centres, axis=2).argmin(1) == labels).mean() > 0.85


def test_the_graphbolt_pipeline_misses_each_row_about_once(file, run_example):
    pytest.importorskip("dgl")
    total, missed = map(float, re.findall(r"[\d.]+", run_example("graphbolt_loader.py", file)))
    assert 499 <= total * missed / 100 < 550 < total

"""What released versions stored must open in every later one. Never change or remake the files in tests/stored."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import featcache as fc

FEATURES = np.arange(24, dtype=np.float32).reshape(6, 4)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stored/version1", tmp_path / "stored")


def test_a_dataset(stored):
    data = fc.Dataset.open(stored / "dataset")
    assert data.graph.indptr.tolist() == [0, 2, 3, 4, 5, 6, 7]
    assert data.graph.indices.tolist() == [5, 2, 0, 1, 2, 3, 4]
    assert data.graph.edge_ids.tolist() == [5, 6, 0, 1, 2, 3, 4]
    assert np.array_equal(data.features.read(np.arange(6)), FEATURES)
    assert data.labels.tolist() == [0, 1, 0, 1, 1, 0]
    assert [split.tolist() for split in (data.train, data.valid, data.test)] == [[0, 1, 2], [3], [4, 5]]
    subprocess.run([os.environ["FEATCACHE_PROGRAM"], "info", "--check", stored / "dataset"], check=True)


@pytest.mark.parametrize("read_only", [True, False])
def test_an_update_folder_with_rows_in_a_table_file_and_in_its_log(stored, read_only):
    expected = FEATURES.copy()
    expected[[1, 4, 5]] = [[-1], [-3], [-4]]
    with fc.Dataset.open(stored / "dataset", stored / "updates", read_only=read_only).features as rows:
        assert np.array_equal(rows.read(np.arange(6)), expected)
        assert rows.stats().tiers[0].updated_rows == 3
        if not read_only:
            rows.update([0], expected[5:])
            expected[0] = -4
    compact = ["compact", stored / "dataset/features.npy", stored / "updates", stored / "merged.npy"]
    subprocess.run([os.environ["FEATCACHE_PROGRAM"], *compact], check=True)
    assert np.array_equal(np.load(stored / "merged.npy"), expected)


def test_a_checkpoint_with_adams_state(stored):
    with fc.Dataset.open(stored / "dataset", stored / "new").features as rows:
        fc.restore_checkpoint(rows, stored / "checkpoint")
        assert np.allclose(rows.read(np.arange(6)), FEATURES - np.array([[0], [2], [0], [0], [2], [0]]))
        assert fc._native.TrainedTable.create(rows._native, fc._native.Optimizer.adam, None, None).num_steps() == 2
    with fc.KvFeature(stored / "new/adam") as moments:
        assert np.allclose(moments.read([4]), [[[0.19], [0.001999]]])


def test_a_keys_first_value(tmp_path):
    rows = fc.KvFeature(tmp_path / "keys", 2, "float32", missing="random", seed=5, scale=1)
    assert np.allclose(rows.read([0, -1]), [[-0.1332721, -0.4997788], [-0.9312335, 0.6936667]], atol=1e-7)


def test_a_table_of_keys(stored):
    with fc.KvFeature(stored / "keys") as rows:
        assert (rows.row_shape, rows.dtype) == ((2,), "float16")
        assert rows.read(np.array([-1, 7, 2**40])).tolist() == [[1, 2], [5, 6], [3, 4]]


@pytest.mark.parametrize(("codec", "error"), [("int8", 0.0001), ("int4", 0.0001), ("float8", 1)])
def test_a_quantised_table(stored, codec, error):
    rows = fc.DiskFeature(stored / f"quantized/{codec}.npy")
    assert rows.codec == codec and np.abs(rows.read(np.arange(6)) - FEATURES).max() <= error


def test_a_dataset_of_version_2_over_raw_files():
    data = fc.Dataset.open(Path(__file__).parents[1] / "stored/version2/dataset")
    assert data.graph.indices.tolist() == [5, 2, 0, 1, 2, 3, 4]
    assert data.features.dtype == "float16" and np.array_equal(data.features, FEATURES)


def test_a_typed_dataset():
    folder = Path(__file__).parents[1] / "stored/version2/typed"
    data, rates, rated = fc.HeteroDataset.open(folder), ("user", "rates", "movie"), ("movie", "rev_rates", "user")
    assert data.graph.num_nodes == {"user": 2, "movie": 2}
    assert [data.graph[rates].indices.tolist(), data.graph[rated].indices.tolist()] == [[1, 0, 0], [1, 0, 0]]
    assert data.graph[rates].edge_ids.tolist() == [2, 0, 1] and data.graph.edge_times[rated].tolist() == [30, 10, 20]
    assert np.array_equal(data.features["edge", rated, "stars"], [[4], [3.5], [5]])
    assert (data.labels["user"].tolist(), data.train["user"].tolist()) == ([1, 0], [1])
    subprocess.run([os.environ["FEATCACHE_PROGRAM"], "info", "--check", folder], check=True)

"""A HostCache that processes share."""

import multiprocessing
import pickle

import numpy as np
import pytest

import featcache as fc

X = ("node", None, "x")


@pytest.fixture
def rows():
    return np.random.default_rng(0).random((2000, 16), np.float32)


@pytest.fixture
def disk(rows, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    return fc.DiskFeature(tmp_path / "rows.npy")


def read_hot_rows(holder, results):
    cache = holder[X] if isinstance(holder, fc.FeatureStore) else holder
    results.put((cache.read(np.arange(100, 400)), cache.stats().tiers[0].misses, cache.device))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.parametrize("in_store", [False, True])
def test_a_child_joins_the_cache_that_it_is_given(rows, disk, tmp_path, start, in_store):
    name = str(tmp_path)
    holder = (
        fc.FeatureStore({X: disk}, host_cache="30%", shared=name)
        if in_store
        else fc.HostCache(disk, "30%", pinned=False, shared=name)
    )
    (holder[X] if in_store else holder).warm_up(np.arange(100, 400))
    context = multiprocessing.get_context(start)
    results = context.Queue()
    child = context.Process(target=read_hot_rows, args=(holder, results))
    child.start()
    found, misses, device = results.get(timeout=60)
    child.join()
    assert np.array_equal(found, rows[100:400])
    assert (misses, device, child.exitcode) == (0, "cpu", 0)


def test_a_copy_of_a_copy_is_still_the_same_cache(disk, tmp_path):
    cache = fc.HostCache(fc.HostCache(disk, "5%"), "30%", shared=str(tmp_path))
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(cache))))
    copy.warm_up([1999])
    assert 1999 in cache.cached_ids()
    assert [tier.name for tier in cache.stats().tiers] == ["shared_cache", "host_cache", "disk"]
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(fc.HostCache(cache, "5%"))


def test_a_name_is_any_text_but_the_empty_one(rows, disk, tmp_path):
    name = f"{tmp_path}\0/../ü\n{{}}" * 50
    cache = fc.HostCache(disk, "30%", shared=name)
    assert np.array_equal(cache.read([5]), rows[[5]])
    with pytest.raises(ValueError, match="give every process the same"):
        fc.HostCache(disk, "40%", shared=name)
    with pytest.raises(ValueError, match="empty"):
        fc.HostCache(disk, "30%", shared="")
    with pytest.raises(TypeError, match="name"):
        fc.HostCache(disk, "30%", shared=True)

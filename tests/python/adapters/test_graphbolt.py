import copy
from collections import deque

import numpy as np
import pytest
import torch

import featcache as fc
import featcache.graphbolt as gb


def fetch(features, batches):
    """GraphBolt's fetcher: a step for each stage, with room for one batch after each. A feature takes the last ones."""
    steps = max(one.read_async_num_stages(torch.device(where)) for one in features for where in ("cpu", "cuda"))

    def started():
        for ids in batches:
            yield [[one.read_async(ids), one.read_async_num_stages(ids.device), None] for one in features]

    def stage(earlier, steps_left):
        buffer = deque()
        for reads in earlier:
            for read in reads:
                if read[1] >= steps_left:
                    read[2] = next(read[0])
            buffer.append(reads)
            if len(buffer) > 1:
                yield buffer.popleft()
        yield from buffer

    pipeline = started()
    for steps_left in range(steps, 0, -1):
        pipeline = stage(pipeline, steps_left)
    for reads in pipeline:
        assert all(list(generator) == [] for generator, _, _ in reads)
        yield [waiter.wait() for _, _, waiter in reads]


def test_staged_reads_keep_several_batches_in_flight(file, table):
    disk, memory = (
        gb.cpu_cached_feature(gb.DiskBasedFeature(file), 4096),
        gb.TorchBasedFeature(torch.from_numpy(-table)),
    )
    batches = torch.randint(500, (9, 40))
    results = fetch([disk, memory], batches)
    first = next(results)
    cache = disk.rows.stats().tiers[0]
    assert cache.hits + cache.misses > 3 * 40
    for ids, (from_disk, from_memory) in zip(batches, [first, *results], strict=True):
        assert torch.equal(from_disk, torch.from_numpy(table)[ids])
        assert torch.equal(from_memory, -from_disk)
    with pytest.raises(IndexError, match="500"):
        list(fetch([disk], [torch.tensor([500])]))


def test_staged_reads_let_a_cache_keep_the_rows_that_come_again(tmp_path):
    table = torch.randn(20_000, 128)
    np.save(tmp_path / "x.npy", table.numpy())
    # Each batch comes twice, and no row is more frequent than another.
    batches = torch.randperm(20_000).reshape(10, 1, 20, 100).expand(10, 2, 20, 100).reshape(-1, 100)
    staged, plain = (gb.cpu_cached_feature(gb.DiskBasedFeature(tmp_path / "x.npy"), "10%") for _ in range(2))
    for ids, (rows,) in zip(batches, fetch([staged], batches), strict=True):
        assert torch.equal(rows, table[ids]) and torch.equal(plain.read(ids), rows)
    assert staged.miss_rate < plain.miss_rate - 0.1 or staged.rows.stats().tiers[0].swept_rows > 0


def test_an_update_reaches_the_cached_rows():
    table = torch.arange(10).reshape(2, -1)
    feature = gb.cpu_cached_feature(gb.TorchBasedFeature(table, {"unit": "m"}), 4096, "sieve")
    assert (feature.miss_rate, feature.size(), feature.count(), feature.metadata()) == (0, (5,), 2, {"unit": "m"})
    assert torch.equal(feature.read(torch.tensor([0, 1])), table)
    feature.update(torch.ones(1, 5, dtype=torch.int64), torch.tensor([1]))
    assert feature.read(torch.tensor([0, 1])).tolist() == feature.read().tolist() == [[0, 1, 2, 3, 4], [1] * 5]
    assert table[1].tolist() == [1] * 5
    assert 0 < feature.miss_rate < 1
    assert 80 <= feature.cache_size_in_bytes <= 4096


def test_a_new_table_of_another_shape_shows_in_every_cache_and_leaves_the_old_one():
    old = torch.zeros(2, 5)
    fallback = gb.TorchBasedFeature(old)
    caches = [gb.CPUCachedFeature(fallback, 4096), gb.cpu_cached_feature(gb.cpu_cached_feature(fallback, 4096), 4096)]
    for cache in caches:
        cache.read(torch.tensor([1]))
    caches[1].update(torch.arange(6).view(3, 2))
    for feature in (*caches, fallback):
        assert (feature.read(torch.tensor([1, 2])).tolist(), feature.size()) == ([[2, 3], [4, 5]], (2,))
    assert not old.any()


def test_a_dict_shares_its_bytes_and_keeps_its_features_apart(file, table):
    narrow = torch.arange(500.0).view(-1, 1)
    cached = gb.cpu_cached_feature({"wide": gb.DiskBasedFeature(file), "narrow": gb.TorchBasedFeature(narrow)}, 13000)
    assert 6000 < cached["wide"].cache_size_in_bytes <= 12000
    assert 0 < cached["narrow"].cache_size_in_bytes <= 1000
    cached["narrow"].update(torch.tensor([[-1.0]]), torch.tensor([3]))
    assert cached["narrow"].read(torch.tensor([3])).item() == -1
    assert np.array_equal(cached["wide"].read(torch.tensor([3])), table[[3]])


def test_graphbolts_own_disk_feature_is_read_from_its_file(file, table):
    class DiskBasedFeature:
        _tensor = torch.from_numpy(np.load(file, mmap_mode="r+"))
        metadata = dict

    feature = gb.cpu_cached_feature(DiskBasedFeature(), "10%")
    assert np.array_equal(feature.read([7, 2]), table[[7, 2]])
    assert feature.rows.stats().tiers[1].disk_bytes > 0


def test_a_disk_feature_takes_updates_if_it_has_a_folder(file, table, tmp_path):
    feature = gb.DiskBasedFeature(file, updates=tmp_path / "u")
    feature.update(torch.zeros(1, 12), torch.tensor([4]))
    table[4] = 0
    assert np.array_equal(feature.pin_memory_().to("cpu").read_into_memory().read(), table)


def test_what_cannot_be_cached_is_refused(table):
    with pytest.raises(TypeError, match="cannot cache a ndarray"):
        gb.cpu_cached_feature(table, 100)
    with pytest.raises(ValueError, match="policy is 'fifo'"):
        gb.cpu_cached_feature(fc.MemoryFeature(table), 100, "fifo")
    assert not hasattr(gb, "NoSuchName")


def test_what_graphbolt_programs_do_with_features_works_or_is_refused(table):
    columns = torch.from_numpy(table).T
    feature = copy.deepcopy(gb.TorchBasedFeature(columns))
    assert torch.equal(feature.read(), columns)
    with pytest.raises(ValueError, match="carry no gradient"):
        feature.update(torch.nn.Parameter(columns))

    class Own(gb.Feature):
        def __init__(self):
            pass

        def read(self, ids=None):
            return ids

    assert (Own().read(3), Own().metadata()) == (3, {})
    with pytest.raises(NotImplementedError):
        Own().size()

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcache as fc


@pytest.mark.parametrize(
    "ids",
    [[7, 3, 7], (4,), range(9, 2, -3), [], np.array([5, 1], np.int32), np.array([200], np.uint8), np.arange(40)[::-7]],
)
def test_ids_may_be_of_any_kind(ids, file, table, cached, device):
    rows = cached(fc.DiskFeature(file))
    expected = table[np.asarray(ids, np.int64)]
    result = rows.read(ids)
    assert isinstance(result, np.ndarray if isinstance(ids, np.ndarray) and device == "cpu" else fc.Array)
    assert_array_equal(result, expected, strict=True)
    assert_array_equal(rows.read_async(ids).wait(), expected)
    assert_array_equal(rows.acquire_async(ids).on().gather(), expected)


def test_reads_go_to_the_callers_columns(file, table):
    wide = np.zeros((2, 20), np.float32)
    fc.DiskFeature(file).read([9, 1], out=wide[:, 4:16])
    assert_array_equal(wide, np.pad(table[[9, 1]], [(0, 0), (4, 4)]))
    with pytest.raises(ValueError, match="out must be an array"):
        fc.DiskFeature(file).read([], out=[])


def test_updates_show_in_every_tier_but_not_in_a_lease_and_survive_closing(file, table, cached, tmp_path):
    with cached(fc.DiskFeature(file, updates=tmp_path / "updates")) as rows:
        lease = rows.acquire([1, 2])
        rows.update([1, 1], np.float32([[5] * 12, [6] * 12]))
        rows.update_async(np.array([2]), np.full((1, 12), 7, np.float32)).wait()
        assert np.asarray(rows.read([1, 2]))[:, 0].tolist() == [6, 7]
        assert_array_equal(lease.gather(), table[1:3])
        assert [tier.name for tier in rows.stats().tiers][-2:] == ["host_cache", "disk"]
        assert rows.stats().tiers[-1].updated_rows == 2
    table[1:3] = [[6], [7]]
    assert_array_equal(fc.DiskFeature(file, tmp_path / "updates", read_only=True).read(), table)


def test_a_table_on_the_gpu_is_no_fallback_but_a_pinned_one_is(cudart):
    values = np.arange(10).reshape(2, 5)
    with pytest.raises(fc.PlacementError, match="cuda:0"):
        fc.GpuCache(fc.MemoryFeature(fc.asarray(values, device="cuda:0")), 5)
    cache = fc.GpuCache(fc.MemoryFeature(fc.asarray(values, device="pinned")), 5)
    cache.update([1], np.ones((1, 5), np.int64))
    assert cache.read(fc.asarray([0, 1], device="cuda:0")).numpy().tolist() == [[0, 1, 2, 3, 4], [1] * 5]
    assert (cache.row_shape, cache.num_rows, cache.dtype, cache.device) == ((5,), 2, "int64", "cuda:0")


def test_sparse_keys_take_every_64_bit_value(tmp_path):
    rows = fc.KvFeature(tmp_path / "table.db", row_shape=(2,), dtype=np.float16, missing="zeros")
    rows.update([2**64 - 1], np.float16([[1, 2]]))
    assert rows.read([-1, 5]).numpy().tolist() == [[1, 2], [0, 0]]
    assert rows.num_rows is None


def test_a_store_reads_several_features_under_one_budget(file, table):
    papers, cites = ("node", "paper", "feat"), ("edge", None, "weight")
    store = fc.FeatureStore({papers: fc.DiskFeature(file), cites: fc.MemoryFeature(np.arange(4.0))}, host_cache="10%")
    rows = store.read({papers: np.array([3]), cites: np.array([2])})
    assert_array_equal(rows[papers], table[[3]])
    assert rows[cites].tolist() == [2]
    assert store[papers].stats().tiers[0].name == "host_cache"
    assert list(store) == [papers, cites]


def test_errors_are_also_the_built_in_ones(file, tmp_path):
    rows = fc.DiskFeature(file)
    for kind, text, work in [
        (IndexError, "500", lambda: rows.read([500])),
        (IndexError, "-1", lambda: rows.read_async([-1]).wait()),
        (ValueError, "float64", lambda: rows.read([0.5])),
        (ValueError, "bool", lambda: rows.read([True])),
        (ValueError, "one dimension", lambda: rows.read([[1]])),
        (ValueError, "lfu, lru", lambda: fc.HostCache(rows, 10, policy="best")),
        (ValueError, "10%", lambda: fc.HostCache(rows, 0.1)),
        (OSError, "absent", lambda: fc.DiskFeature(tmp_path / "absent\udcff")),
    ]:
        with pytest.raises(kind, match=text) as caught:
            work()
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), fc.Error)
    with pytest.raises(TypeError, match="MemoryFeature"):
        fc.HostCache(np.zeros(3), 10)


def test_threads_read_at_once_with_ids_that_they_drop(file, table, cached):
    rows = cached(fc.DiskFeature(file))

    def read(seed):
        rows.read_async(np.full(50, seed))
        return np.array_equal(rows.read(np.arange(seed, 500, 9)), table[seed::9])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read, range(100)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_disk_feature_works_in_a_worker(method, file, table):
    rows = fc.DiskFeature(file)
    rows.read([0])
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply(fc.DiskFeature.read, (rows, np.array([4, 2]))), table[[4, 2]])


def test_ctrl_c_ends_a_wait_and_leaves_the_loader_usable(run_script):
    # Each of these batches takes the loader's thread a good part of a second.
    source = """
        import signal
        graph = fc.Graph.from_csc([0, 2_000_000], np.zeros(2_000_000, np.int32))
        loader = fc.Loader(graph, fc.MemoryFeature(np.ones(1)), [0] * 200, [1], sampling=fc.Sampling(labor=True))
        fc.set_num_threads(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        batches = iter(loader)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            next(batches)
        except KeyboardInterrupt:
            print(len(next(batches).seeds))
    """
    assert run_script(source) == "200\n"


def test_exit_is_clean_with_daemon_threads_and_work_under_way(file, tmp_path, run_script):
    source = """
        import threading, time
        rows = fc.HostCache(fc.DiskFeature(sys.argv[1], sys.argv[2]), "10%")
        def read():
            while True:
                try:
                    rows.read(np.arange(500))
                except ValueError:
                    return
        for _ in range(3):
            threading.Thread(target=read, daemon=True).start()
        time.sleep(0.1)
        for row in range(50):
            rows.update_async(np.array([row]), np.zeros((1, 12), np.float32))
    """
    run_script(source, file, tmp_path / "updates")
    assert not fc.DiskFeature(file, tmp_path / "updates").read(np.arange(50)).any()


def test_announcements_and_a_warm_start_save_reads(device):
    table = np.random.default_rng(0).random((2000, 128), np.float32)
    memory, cold = fc.MemoryFeature(table), np.arange(1000, 1050)
    cache = fc.HostCache(memory, "10%") if device == "cpu" else fc.GpuCache(memory, "10%")
    cache.warm_up(fc.nodes_by_degree(fc.Graph.from_edges([7, 9, 9], [0, 0, 0]), 2))
    assert sorted(cache.cached_ids()) == [7, 9]
    hint = cache.announce(cold)
    for ids in (cold[1:], cold[:1], *[range(900)] * 3):
        cache.read(ids)
    before = cache.stats().tiers[0]
    assert np.array_equal(cache.read(cold), table[cold])
    assert isinstance(hint, fc.Announcement)
    assert cache.stats().tiers[0].hits == before.hits + 50


def test_stats_account_for_the_spare_rows_of_a_read_that_names_its_announcement():
    cache = fc.HostCache(fc.MemoryFeature(np.ones((5000, 128), np.float32)), "10%", pinned=False)
    ids = np.arange(1500)
    lease = cache.acquire_async(ids, announcement=cache.announce(ids)).wait()
    stats = cache.stats()
    assert stats.host_memory.spare_bytes >= stats.tiers[0].spare_bytes >= 1500 * 512
    assert stats.tiers[0].held_bytes > stats.tiers[0].capacity_bytes
    del lease
    tier = cache.stats().tiers[0]
    assert (tier.spare_bytes, tier.hint_errors, tier.last_hint_error) == (0, 0, "")
    assert tier.held_bytes <= tier.capacity_bytes
    with pytest.raises(TypeError, match="Announcement"):
        cache.read_async(ids, announcement=ids)

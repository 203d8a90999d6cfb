"""Documented bounds, and running short. Each case has a process of its own, and none involves a GPU."""

import json
import os

import numpy as np
import pytest

import featcache as fc

pytestmark = pytest.mark.skipif("libcudart" in os.environ.get("LD_PRELOAD", ""), reason="no GPU is used")

MEASURES = """
def status(name):
    return 1024 * int(dict(line.split(":") for line in open("/proc/self/status"))[name].split()[0])
def restart_peak():
    open("/proc/self/clear_refs", "w").write("5")
    return status("VmRSS")
"""


@pytest.fixture
def measure(run_script):
    return lambda source, *arguments: run_script(f"exec({MEASURES!r})\n{source}", *arguments).split()


def test_a_loader_that_runs_short_raises_memory_errors(measure, generated):
    script = """
import resource
data = fc.Dataset.open(sys.argv[1])
loader = fc.Loader(data.graph, fc.HostCache(data.features, "10%", pinned=False), np.arange(100_000), [10, 10], 16384)
resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + (int(sys.argv[2]) << 20), resource.RLIM_INFINITY))
try:
    list(loader)
except MemoryError:
    print("short")
resource.setrlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
print(sum(len(batch.seeds) for batch in loader))
"""
    folder = generated(100_000)
    for megabytes in (1, 12, 40):
        assert measure(script, folder, megabytes) == ["short", "100000"]


def test_a_thread_that_cannot_start_names_the_limit(measure):
    script = """
import resource
graph = fc.Graph.from_edges([0], [1])
resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (1 << 20), resource.RLIM_INFINITY))
try:
    loaders = [fc.Loader(graph, None, [0], [1]) for _ in range(100)]
except fc.errors.MemoryError as error:
    print(error)
"""
    assert "cannot start a thread" in (message := " ".join(measure(script))) and "(ulimit -v)" in message


def test_a_loader_of_narrow_rows_stays_within_the_bound_that_counts_its_samples(measure, generated):
    script = """
data = fc.Dataset.open(sys.argv[1])
graph_bytes = data.graph.indptr.nbytes + data.graph.indices.nbytes
before, rows, edges = restart_peak(), 0, 0
cache = fc.HostCache(data.features, "10%", pinned=False)
for batch in fc.Loader(data.graph, cache, data.train, [15, 10, 5], 8192, max_batches=6):
    rows, edges = max(rows, len(batch.input_nodes)), max(edges, sum(block.num_edges for block in batch.blocks))
samples = 3 * (80 * rows + 12 * edges)
print(status("VmHWM") - before, 800_000 + graph_bytes + 100_000_000 + 5 * 8 * rows + samples)
"""
    used, bound = map(int, measure(script, generated(1_000_000, "--width", "2")))
    assert used < bound


@pytest.mark.parametrize("count", [2_000_000, 5_000_000])
def test_a_huge_update_takes_a_small_multiple_of_its_ids_and_values(count, measure, tmp_path):
    script = """
count = int(sys.argv[2])
np.save(f"{sys.argv[1]}/t.npy", np.zeros(count, np.float32))
rows = fc.HostCache(fc.DiskFeature(f"{sys.argv[1]}/t.npy", f"{sys.argv[1]}/u"), "10%", pinned=False)
ids = np.random.default_rng(0).permutation(count)
values = ids.astype(np.float32)
before = restart_peak()
rows.update(ids, values)
print(status("VmHWM") - before, rows.read(np.array([7, count - 1])).tolist() == [7, count - 1])
"""
    used, is_right = measure(script, tmp_path, count)
    assert is_right == "True"
    assert int(used) < 40 * count + 30_000_000


def test_a_folder_that_is_rewritten_stays_within_its_documented_size(tmp_path):
    def folder_bytes():
        sizes = []
        for entry in os.scandir(tmp_path / "u/rocksdb"):
            try:
                sizes.append(entry.stat().st_size)
            except FileNotFoundError:
                continue
        return sum(sizes)

    count, random, peak = 200_000, np.random.default_rng(0), 0
    with fc.KvFeature(tmp_path / "u", (128,), "float32") as rows:
        for _ in range(75):
            rows.update(random.integers(count, size=20_000), np.ones((20_000, 128), np.float32))
            peak = max(peak, folder_bytes())
    assert peak < 5 * count * 512 + (192 << 20)
    assert folder_bytes() < 3 * count * 512 + (192 << 20)


def test_a_missing_training_split_takes_no_memory_until_it_is_used(measure, generated):
    folder, nodes = generated(10), 30_000_000
    manifest = json.loads((folder / "featcache.json").read_text())
    manifest |= {"num_nodes": nodes, "num_edges": 0, "files": {"indptr": "indptr.npy", "indices": "indices.npy"}}
    (folder / "featcache.json").write_text(json.dumps(manifest))
    np.lib.format.open_memmap(folder / "indptr.npy", "w+", np.int64, (nodes + 1,))
    np.save(folder / "indices.npy", np.zeros(0, np.int32))
    script = """
before = restart_peak()
data = fc.Dataset.open(sys.argv[1])
repr(data)
print(status("VmHWM") - before, int(np.array_equal(data.train, np.arange(data.graph.num_nodes))))
"""
    used, is_every_node = map(int, measure(script, folder))
    assert used < 30_000_000 and is_every_node


def test_a_few_samples_read_little_of_a_mapped_graph_and_many_read_ahead(measure, generated):
    script = """
import os, resource
for name in ("indptr.npy", "indices.npy"):
    os.posix_fadvise(os.open(f"{sys.argv[1]}/{name}", os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
graph = fc.Dataset.open(sys.argv[1]).graph
for count in (16, 16384):
    seeds = np.random.default_rng(0).choice(graph.num_nodes, count, replace=False)
    before = resource.getrusage(resource.RUSAGE_SELF)
    fc.sample(graph, seeds, [10, 10])
    after = resource.getrusage(resource.RUSAGE_SELF)
    print(512 * (after.ru_inblock - before.ru_inblock), after.ru_majflt - before.ru_majflt)
"""
    few_bytes, _, many_bytes, many_faults = map(int, measure(script, generated(1_000_000, "--width", "1")))
    if many_bytes == 0:
        pytest.skip("this file system reads from no disk")
    assert few_bytes < 5_000_000
    assert many_bytes / many_faults > 4 * 4096


def test_tiny_tables_of_a_store_stay_in_memory(tmp_path):
    tables = {"large": np.zeros((50_000, 32), np.float32), "tiny": np.ones((20, 32), np.float32)}
    for name, table in tables.items():
        np.save(tmp_path / name, table)
    disks = {("node", name, "x"): fc.DiskFeature(tmp_path / f"{name}.npy") for name in tables}
    store = fc.FeatureStore(disks, host_cache=640_000)
    large, tiny = (rows.stats().tiers[0] for rows in store.values())
    assert tiny.capacity_rows >= 20
    assert 630_000 < large.capacity_bytes + tiny.capacity_bytes <= 640_000


@pytest.mark.parametrize(
    ("job", "megabytes"),
    [
        ('fc.quantize(rows, out, "int8", memory="32MiB")', 32),
        ('fc.propagate(graph, rows, out, "mean", memory="96MiB")', 96),
        (
            """
with fc.RowWriter(out, 400_000, (128,), "float32", memory="32MiB") as writer:
    for ids in np.split(order, 400):
        writer.write(ids, piece)""",
            32,
        ),
    ],
    ids=["quantize", "propagate", "RowWriter"],
)
def test_a_job_on_a_table_of_200_megabytes_stays_within_its_memory(job, megabytes, measure, generated, tmp_path):
    script = f"""
data, out = fc.Dataset.open(sys.argv[1]), sys.argv[2]
graph, rows = data.graph, data.features
order, piece = np.random.default_rng(0).permutation(400_000), np.ones((1000, 128), np.float32)
graph.indices.sum(), graph.indptr.sum()
before = restart_peak()
{job}
print(status("VmHWM") - before, fc.DiskFeature(out).num_rows)
"""
    peak, rows = map(int, measure(script, generated(400_000), tmp_path / "out.npy"))
    assert rows == 400_000 and peak < megabytes << 20

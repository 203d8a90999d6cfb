"""Quantising, RowWriter and propagate, as Python and the programs offer them."""

import os
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcache as fc

CODECS = ["int8", "int4", "float8"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def program(*arguments, status=0):
    command = [os.environ["FEATCACHE_PROGRAM"], *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("codec", CODECS)
def test_a_quantised_table_reads_as_float32_and_reports_its_error(codec, file, table, cached, device):
    report = fc.quantize(fc.DiskFeature(file), "small.npy", codec)
    rows = cached(fc.DiskFeature("small.npy"))
    assert (rows.shape, rows.dtype, rows.codec) == ((500, 12), "float32", codec) and codec in repr(rows)
    errors = np.asarray(rows) - table.astype(np.float64)
    assert report.max_error == np.abs(errors).max()
    assert_allclose(report.relative_error, np.linalg.norm(errors) / np.linalg.norm(table), rtol=1e-6)
    assert report.row_bytes == {"int8": 24, "int4": 16, "float8": 12}[codec]
    lease, graph = rows.acquire(np.arange(500)), fc.Graph.from_edges(np.arange(500), np.arange(500)).to(device)
    assert (lease.codec, lease.dtype) == (codec, "float32")
    assert_array_equal(fc.spmm(graph, lease), rows)


def test_the_error_of_float64_includes_its_rounding_to_float32(table):
    times = 1.7e9 + 20 * table.astype(np.float64)
    report = fc.quantize(fc.MemoryFeature(times), "small.npy", "int8")
    assert report.max_error == np.abs(np.asarray(fc.DiskFeature("small.npy")) - times).max() > 30


@pytest.mark.parametrize("codec", ["int8", "int4"])
def test_numpy_decodes_the_file_and_saves_parts_of_it(codec, table):
    fc.quantize(fc.MemoryFeature(table.reshape(500, 3, 4)), "small.npy", codec)
    records = np.load("small.npy", mmap_mode="r")
    codes = records["codes"]
    if codec == "int4":
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(500, -1)
    decoded = codes[:, :12] * records["scale"][:, None] + records["offset"][:, None]
    assert_array_equal(fc.DiskFeature("small.npy"), decoded.reshape(500, 3, 4))
    np.save("part.npy", records[::7])
    assert_array_equal(fc.DiskFeature("part.npy"), decoded[::7].reshape(-1, 3, 4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("_v1", "_v2", "use a newer one"), ("int8", "int2", "int2"), ("(0, 12", "(0, 32", "records of 40 bytes")],
)
def test_a_quantised_file_that_is_not_understood_is_refused(old, new, message, table, tmp_path):
    fc.quantize(fc.MemoryFeature(table), "small.npy", "int8")
    (tmp_path / "other.npy").write_bytes((tmp_path / "small.npy").read_bytes().replace(old.encode(), new.encode(), 1))
    with pytest.raises(fc.IoError, match=f"other.npy.*{message}"):
        fc.DiskFeature("other.npy")


@pytest.mark.parametrize("codec", CODECS)
def test_the_programs_quantise_and_keep_the_codes(codec, file, table, tmp_path):
    fc.quantize(fc.DiskFeature(file), "expected.npy", codec)
    expected = np.asarray(fc.DiskFeature("expected.npy"))
    assert "as a root mean square" in program("quantize", file, "small.npy", "--codec", codec)
    assert (tmp_path / "small.npy").read_bytes() == (tmp_path / "expected.npy").read_bytes()

    np.save("edges", np.stack([np.arange(500), np.arange(500)[::-1]]))
    np.savetxt("x.csv", table, delimiter=",")
    for options in (
        [file, "--quantize", codec],
        ["x.csv", "--quantize", codec],
        ["small.npy"],
        ["small.npy", "--copy-features"],
    ):
        assert f"stored as {codec}" in program(
            "import", "data", "--force", "--edges", "edges.npy", "--features", *options
        )
        assert_array_equal(fc.Dataset.open("data").features, expected)
    bench = [
        os.environ["FEATCACHE_PROGRAM"] + "-bench",
        "data",
        "--verify",
        "--update-fraction",
        "0.3",
        "--epochs",
        "3",
    ]
    subprocess.run(bench, check=True, capture_output=True)

    program("shard", "data", "shards", "--world-size", 2)
    assert fc.DiskFeature("shards/shard-1-of-2.npy").codec == codec
    assert_array_equal(fc.DiskFeature("shards/shard-1-of-2.npy"), expected[1::2])
    with fc.DiskFeature("small.npy", "updates") as rows:
        rows.update([3], table[4:5])
    program("compact", "small.npy", "updates", "merged.npy")
    expected[3] = expected[4]
    assert_array_equal(fc.DiskFeature("merged.npy"), expected)


def test_the_programs_refuse_what_they_would_lose_or_cannot_hold(file, table):
    table[321, 5] = np.nan
    np.save("bad", table)
    np.save("edges", np.array([[0, 1, 2], [1, 2, 499]]))
    assert "row 321 has nan at position 5" in program("quantize", "bad.npy", "out.npy", status=1)
    importing = ["import", "data", "--edges", "edges.npy", "--quantize", "int4"]
    assert "bad.npy: row 321 has nan" in program(*importing, "--features", "bad.npy", status=1)
    assert "there are none" in program(*importing, status=1)
    assert "the last path is the output" in program("quantize", file, file, "bad.npy", "--force", status=1)
    program("quantize", file, "small.npy")
    assert "--force" in program("quantize", file, "small.npy", status=1)
    assert "would be lost" in program("quantize", "small.npy", "small.npy", "--force", status=1)
    program("quantize", file, file, "small.npy", "--force")
    assert len(fc.DiskFeature("small.npy")) == 1000
    assert "int8, int4 or float8" in program("quantize", file, "out.npy", "--codec", "int2", status=2)
    assert sorted(os.listdir()) == ["bad.npy", "edges.npy", "small.npy", "table.npy"]


def test_a_writers_block_makes_the_file_or_none(table, device):
    order = np.random.default_rng(0).permutation(500)
    with fc.RowWriter("out.npy", 500, (12,), np.float32, memory="4KiB") as out:
        for ids in np.array_split(order, 7):
            out.write(fc.asarray(ids, device), fc.asarray(table[ids], device))
        assert os.listdir() == []
    assert_array_equal(np.load("out.npy"), table)

    with pytest.raises(KeyError), fc.RowWriter("out.npy", 1, (), "int64") as out:
        out.write([0], [7])
        raise KeyError
    with pytest.raises(ValueError, match="ended in an error"):
        out.close()
    with pytest.raises(ValueError, match="row 1"), fc.RowWriter("out.npy", 2, (), "int64") as out:
        out.write([0], [7])
    with pytest.warns(UserWarning, match="out.npy was not written"):
        fc.RowWriter("out.npy", 1, (), "int64").write([0], [7])
    assert os.listdir() == ["out.npy"]
    assert_array_equal(np.load("out.npy"), table)


def test_propagate_gives_a_feature_that_can_be_propagated_again(file, table):
    random = np.random.default_rng(0)
    graph, weights = fc.Graph.from_pairs(random.integers(500, size=(2, 3000)), 500), random.random(3000)
    first = fc.propagate(graph, fc.DiskFeature(file), "1.npy", "mean", weights, memory="64KiB")
    second = fc.propagate(graph, first, "2.npy", reduce="max")
    assert isinstance(second, fc.DiskFeature)
    assert_allclose(np.load("2.npy"), fc.spmm(graph, fc.spmm(graph, table, "mean", weights), "max"), atol=1e-6)


def test_ctrl_c_ends_a_long_job_and_leaves_no_file(run_script):
    script = """
    import os, signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rows = fc.MemoryFeature(np.ones((400_000, 8), np.float32))
    graph = fc.Graph.from_pairs(np.random.default_rng(0).integers(400_000, size=(2, 4_000_000)))
    for job in (
        lambda: fc.propagate(graph, rows, "out.npy", memory="64KiB"),
        lambda: fc.quantize(rows, "out.npy", "int8", memory=0),
    ):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            job()
        except KeyboardInterrupt:
            print(os.listdir())
    """
    assert run_script(script).split() == ["[]", "[]"]

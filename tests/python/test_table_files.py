"""Tables as they lie: several files, raw files and safetensors, the last as its own package writes them."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcache as fc

save_file = pytest.importorskip("safetensors.numpy").save_file


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def program(*arguments, status=0):
    result = subprocess.run([os.environ["FEATCACHE_PROGRAM"], *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def write_index(shards):
    for name, tensors in shards.items():
        save_file(tensors, name)
    with open("model.safetensors.index.json", "w") as index:
        json.dump({"metadata": {}, "weight_map": {key: name for name in shards for key in shards[name]}}, index)


@pytest.fixture(params=["npy files", "raw", "tensor", "tensor in each", "index", "numbered"])
def saved(request, table):
    """DiskFeature's files and keywords, and the same for a program."""
    pieces, other = np.array_split(table, 12), {"bias": np.arange(3, dtype=np.uint8)}
    if request.param == "npy files":
        names = [f"{number}.npy" for number in range(12)]
        for name, piece in zip(names, pieces, strict=True):
            np.save(name, piece)
        return names, {}, names, []
    if request.param == "raw":
        with open("x.npy", "wb") as file:
            file.write(b"abc" + table.tobytes())
        flags = ["--raw-dtype", "float32", "--row-shape", "12", "--offset", "3"]
        return "x.npy", {"dtype": np.float32, "row_shape": (12,), "offset": 3}, ["x.npy"], flags
    if request.param == "tensor":
        save_file({"w": table}, "x.safetensors", metadata={"format": "np"})
        return "x.safetensors", {}, ["x.safetensors"], []
    if request.param == "tensor in each":
        save_file({"w": table[:7]} | other, "a")
        save_file({"w": table[7:]} | other, "b")
        return ["a", "b"], {"key": "w"}, ["a:w", "b"], []
    if request.param == "index":
        key, shards = "e.weight", {"1.safetensors": other, "2.safetensors": {"e.weight": table, "f": -table}}
    else:
        key = "shard_*.weight"
        shards = {
            f"{file}.safetensors": {f"shard_{n}.weight": pieces[n] for n in range(file, 12, 3)} for file in range(3)
        }
    write_index(shards)
    return "model.safetensors.index.json", {"key": key}, [f"model.safetensors.index.json:{key}"], []


def test_the_rows_are_served_updated_and_compacted(saved, table, cached):
    files, keywords, arguments, flags = saved
    assert_array_equal(pickle.loads(pickle.dumps(fc.DiskFeature(files, **keywords))), table)
    with cached(fc.DiskFeature(files, "updates", **keywords)) as rows:
        assert (rows.shape, rows.dtype, rows.codec) == ((500, 12), "float32", None)
        table[[0, 499]] = 7
        rows.update([0, 499], table[[0, 499]])
        assert_array_equal(rows, table)
    program("compact", *arguments, "updates", "merged.npy", *flags)
    assert_array_equal(np.load("merged.npy"), table)


def test_a_dataset_uses_them_where_they_lie(saved, table, monkeypatch):
    _, _, arguments, flags = saved
    np.save("edges", np.stack([np.arange(500), np.arange(500)[::-1]]))
    inputs = ["--edges", "edges.npy", *(word for file in arguments for word in ("--features", file)), *flags]
    assert "were not copied" in program("import", "data", *inputs)
    program("import", "copied", *inputs, "--dtype", "float16")
    program("shard", *arguments, "shards", "--world-size", "2", *flags)
    assert_array_equal(np.load("shards/shard-1-of-2.npy"), table[1::2])
    versions = [json.loads(Path(name, "featcache.json").read_text())["version"] for name in ("data", "copied")]
    assert versions == [2, 1]
    assert_array_equal(fc.Dataset.open("copied").features, table.astype(np.float16))

    monkeypatch.chdir("copied")
    data = pickle.loads(pickle.dumps(fc.Dataset.open("../data")))
    assert data.features_path is None
    assert_array_equal(data.features, table)
    assert json.loads(program("info", "../data", "--check", "--json"))["features"]["shape"] == [500, 12]
    bench = [os.environ["FEATCACHE_PROGRAM"] + "-bench", "../data", "--verify", "--update-fraction", "0.1"]
    subprocess.run(bench, check=True, capture_output=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float64"])
def test_every_type_of_tensor(dtype, table):
    values = (np.abs(table) * 3).astype(dtype).reshape(500, 3, 4)
    save_file({"a": values, "b": values[:, 0, 0].copy()}, "x.safetensors")
    assert fc.DiskFeature("x.safetensors", key="a").dtype == dtype
    assert_array_equal(fc.DiskFeature("x.safetensors", key="a"), values)
    assert_array_equal(fc.DiskFeature("x.safetensors", key="b"), values[:, 0, 0])


def test_two_tensors_of_a_file_share_neither_updates_nor_a_pack(table):
    save_file({"a": table, "b": -table}, "x.safetensors")
    fc.DiskFeature("x.safetensors", "updates", key="a").close()
    with pytest.raises(ValueError, match=r"x\.safetensors:b has the same shape, but other contents"):
        fc.DiskFeature("x.safetensors", "updates", key="b")
    graph = fc.Graph.from_edges(np.arange(500), np.arange(500))
    for key, expected in (("a", table), ("b", -table)):
        for batch in fc.Loader(graph, fc.DiskFeature("x.safetensors", key=key), np.arange(9), [1], packed="pack"):
            assert_array_equal(batch.features.gather(), expected[batch.input_nodes])


RAW = {"dtype": "float32", "row_shape": (12,)}


@pytest.mark.parametrize(
    ("files", "keywords", "message"),
    [
        ("headless.npy", {}, r'headless\.npy is not a \.npy file.*dtype="float32", row_shape=.*--raw-dtype'),
        (
            "headless.npy",
            RAW | {"row_shape": (7,)},
            r"headless\.npy has 24000 bytes, which are 857 rows .* 4 bytes more",
        ),
        ("headless.npy", RAW | {"offset": 24001}, r"the offset is 24001, but headless\.npy has 24000"),
        ("headless.npy", RAW | {"offset": -48}, "the offset is -48"),
        ("headless.npy", RAW | {"row_shape": (0,)}, "cannot be counted"),
        ("headless.npy", RAW | {"dtype": ">f4"}, "big-endian"),
        ("headless.npy", RAW | {"key": "a"}, "has no tensor"),
        ("headless.npy", {"dtype": "float32"}, "give both"),
        ("x.npy", RAW | {"row_shape": (4,)}, r"x\.npy has a header"),
        ("1.safetensors", RAW | {"row_shape": ()}, r"1\.safetensors has a header"),
        ("x.npy", {"key": "a"}, "single array"),
        ([], {}, "at least one file"),
        (["x.npy", "missing.npy"], {}, r"missing\.npy"),
        (["x.npy", "half.npy"], {}, r"half\.npy has rows of \(12\) float16, but x\.npy has rows of \(12\) float32"),
        (["x.npy", "narrow.npy"], {}, r"narrow\.npy has rows of \(5\)"),
        (["x.npy", "small.npy"], {}, r"small\.npy has rows of \(12\) quantised to int8"),
        (["x.npy", "2.safetensors"], {}, "of one kind"),
        ("1.safetensors", {}, r'1\.safetensors has "one", "w\.0"; name one'),
        ("1.safetensors", {"key": "one"}, r"1\.safetensors:one"),
        (["1.safetensors", "2.safetensors"], {"key": "w.0"}, r'no tensor "w\.0": 2\.safetensors has "w\.2".*index'),
        ("model.safetensors.index.json", {"key": "w.*"}, r"2\.safetensors .* numbered 1 is missing"),
        (["1.safetensors", "1.safetensors"], {"key": "w.*"}, "numbered 0 too"),
        (["1.safetensors", "3.safetensors"], {"key": "w.*"}, r"no tensor is named .* 3\.safetensors has"),
        ("3.safetensors", {"key": "v.*"}, "numbered 0 is missing"),
        ("cut.npy", RAW | {"row_shape": np.array([4])}, r"cut\.npy has a header"),
        ("cut.safetensors", RAW | {"row_shape": ()}, r"cut\.safetensors has a header"),
        ("config.json", {}, 'no "weight_map"'),
    ],
)
def test_files_that_do_not_add_up_or_disagree_are_named(files, keywords, message, table):
    table.tofile("headless.npy")
    for name, values in {"x": table, "half": table.astype(np.float16), "narrow": table[:, :5]}.items():
        np.save(name, values)
    fc.quantize(fc.MemoryFeature(table), "small.npy", "int8")
    write_index({"1.safetensors": {"w.0": table, "one": np.ones((), np.float32)}, "2.safetensors": {"w.2": table}})
    save_file({"v.1": table}, "3.safetensors")
    for whole in (Path("x.npy"), Path("1.safetensors")):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:1024])
    with open("config.json", "w") as config:
        config.write("{}")
    with pytest.raises(fc.Error, match=message):
        fc.DiskFeature(files, **keywords)


def test_an_index_in_a_cache_of_links_finds_its_shards_beside_the_link(table):
    write_index({"1.safetensors": {"w": table}})
    for folder in ("blobs", "snapshot"):
        os.mkdir(folder)
    for blob, name in enumerate(("1.safetensors", "model.safetensors.index.json")):
        os.rename(name, f"blobs/{blob}")
        os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
    np.save("edges", np.array([[0, 1, 2], [1, 2, 499]]))
    program("import", "data", "--edges", "edges.npy", "--features", "snapshot/model.safetensors.index.json:w")
    assert_array_equal(fc.Dataset.open("data").features, table)


@pytest.mark.parametrize("name", ["x.npy", "x.bin"])
def test_importing_a_file_without_a_header_names_the_flags(name, table):
    table.tofile(name)
    np.save("edges", np.array([[0, 1, 2], [1, 2, 499]]))
    assert "--raw-dtype" in program("import", "data", "--edges", "edges.npy", "--features", name, status=1)

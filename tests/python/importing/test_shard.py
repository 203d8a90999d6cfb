import os
import subprocess

import numpy as np
import pytest

import featcache as fc


def shard(*arguments):
    command = [os.environ["FEATCACHE_PROGRAM"], "shard", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "order", "world"),
    [
        ((500, 12), "<f4", "C", 1),
        ((500, 3, 4), ">f2", "F", 3),
        ((2,), "?", "C", 3),
        ((0, 4), "i8", "C", 2),
        ((5, 0), "f4", "C", 2),
        ((9001, 301), "u1", "C", 7),
        ((5, 600_000), "i2", "C", 3),
        ((700, 2), "i4", "C", 258),
    ],
)
def test_row_i_goes_to_rank_i_modulo_the_world(shape, dtype, order, world, tmp_path):
    table = np.random.default_rng(0).integers(200, size=shape).astype(dtype, order=order)
    np.save(tmp_path / "t.npy", table)
    assert shard(tmp_path / "t.npy", tmp_path / "a/b", "--world-size", world).returncode == 0
    assert len(os.listdir(tmp_path / "a/b")) == world
    for rank in range(world):
        assert np.array_equal(np.load(tmp_path / f"a/b/shard-{rank}-of-{world}.npy"), table[rank::world])


def test_a_machine_takes_only_its_own_shards_and_none_is_overwritten(file, table, tmp_path):
    out = tmp_path / "out"
    assert shard(file, out, "--world-size", 4, "--ranks", "3,1,3").stdout.count("Wrote") == 2
    again = shard(file, out, "--world-size", 4)
    assert (again.returncode, "shard-1-of-4.npy exists already" in again.stderr) == (1, True)
    assert sorted(os.listdir(out)) == ["shard-1-of-4.npy", "shard-3-of-4.npy"]
    assert np.array_equal(fc.DiskFeature(out / "shard-3-of-4.npy").read().numpy(), table[3::4])


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (np.zeros(3), [], "--world-size is required"),
        (np.zeros(3), ["--world-size", 0], "--world-size"),
        (np.zeros(3), ["--world-size", 2**40], "must be from 1 to"),
        (np.zeros(3), ["--world-size", 2, "--ranks", 2], "no rank 2"),
        (np.float32(1), ["--world-size", 2], "t.npy"),
        (np.array(["a", "b"]), ["--world-size", 2], "holds text"),
        (None, ["--world-size", 2], "t.npy"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(contents, options, message, tmp_path):
    if contents is not None:
        np.save(tmp_path / "t.npy", contents)
    result = shard(tmp_path / "t.npy", tmp_path / "out", *options)
    assert result.returncode in (1, 2)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()

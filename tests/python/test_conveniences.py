"""What people expect of a table, a batch and a loader, because arrays and other loaders have it."""

import ctypes
import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcache as fc

MASK = np.arange(500) % 3 == 0


@pytest.fixture
def ring():
    return fc.Graph.from_edges(np.arange(2000) * 7 % 500, np.arange(2000) % 500)


@pytest.mark.parametrize(
    "index",
    [
        7,
        -1,
        [3, -2, 3],
        [],
        slice(5, 50, 7),
        slice(None, None, -1),
        MASK,
        [[1, 2], [3, 4]],
        (4, 2),
        np.s_[:9, 1:3],
        ...,
        (..., 0),
    ],
    ids=repr,
)
def test_a_feature_is_indexed_as_an_array_is(index, file, table, cached):
    assert_array_equal(np.asarray(cached(fc.DiskFeature(file))[index]), table[index], strict=True)


def test_a_feature_has_a_length_and_a_shape(file, table, tmp_path, ring):
    rows, keyed = fc.DiskFeature(file), fc.KvFeature(tmp_path / "k", (2,), "int64", missing="zeros")
    assert (len(rows), rows.shape, rows.ndim, keyed.shape, bool(keyed)) == (500, (500, 12), 2, (None, 2), True)
    assert_array_equal(np.asarray(rows), table)
    keyed.update([-1], [[4, 5]])
    assert keyed[-1].tolist() == [4, 5]
    for index in (500, -501, 0.5, MASK[1:]):
        with pytest.raises(IndexError):
            rows[index]
    with pytest.raises(TypeError, match="no row count"):
        list(keyed)
    with pytest.raises(ValueError, match="not a feature"):
        fc.spmm(ring, rows)


def test_batches_and_datasets_are_described_in_a_few_lines(generated):
    data = fc.Dataset.open(generated(2000))
    batch = next(iter(fc.Loader(data.graph, data.features, data.train, [5, 5], 64, labels=data.labels)))
    assert len(repr(data)) < 600 and "train=int32[200]" in repr(data)
    assert len(repr(batch)) < 600 and f"features=float32[{len(batch.input_nodes)}, 128]" in repr(batch)
    assert_array_equal(pickle.loads(pickle.dumps(fc.Dataset.open(data.features_path.parent))).train, data.train)


def test_a_mask_of_booleans_gives_its_nodes_as_seeds(ring):
    for mask in (MASK, MASK.tolist(), fc.asarray(MASK)):
        (batch,) = fc.Loader(ring, None, mask, [2], shuffle=False)
        assert_array_equal(batch.seeds, np.flatnonzero(MASK))
        assert_array_equal(fc.sample(ring, mask, [2]).seeds, np.flatnonzero(MASK))
    with pytest.raises(IndexError, match="there are 500"):
        fc.Loader(ring, None, MASK[1:], [2])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_mask_of_bytes_is_never_taken_for_ids(dtype, ring, table):
    rows, mask = fc.MemoryFeature(table), MASK.astype(dtype)
    store = fc.FeatureStore({("node", None, "x"): rows})
    calls = [rows.read, rows.read_async, rows.acquire, rows.announce, rows.warm_up, rows.__getitem__]
    calls += [lambda ids: rows.update(ids, table), lambda ids: rows.update_async(ids, table)]
    calls += [lambda ids: fc.Loader(ring, rows, ids, [2]), lambda ids: fc.sample(ring, ids, [2])]
    for call in [*calls, lambda ids: store.read({("node", None, "x"): ids})]:
        with pytest.raises(ValueError, match="may be a mask"):
            call(mask)
    assert_array_equal(rows.read(mask[:9]), table[mask[:9]])


def test_dlpack_says_whether_it_has_copied():
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for copy in (False, True):
        capsule = fc.asarray(np.arange(3)).__dlpack__(max_version=(1, 0), copy=copy)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        assert ctypes.c_uint64.from_address(tensor + 24).value == (2 if copy else 0)


@pytest.mark.parametrize("taken", [0, 2, 5])
def test_a_loader_goes_on_from_its_state_whatever_its_own_seed(taken, ring):
    def nodes(batches):
        return [np.asarray(batch.input_nodes).tolist() for batch in batches]

    first, second = (fc.Loader(ring, None, range(50), [3], 10, seed=seed) for seed in (5, 6))
    list(first)
    epoch = iter(first)
    for _ in range(taken):
        next(epoch)
    state = first.state_dict()
    second.load_state_dict(state)
    iter(second)
    assert second.state_dict() == state
    assert nodes(second) == (nodes(epoch) or nodes(first))
    assert nodes(second) == nodes(first)


def test_a_state_that_does_not_fit_is_refused(ring, file, tmp_path):
    state = fc.Loader(ring, None, range(50), [3], 10, seed=1).state_dict()
    for other, options, message in [
        (state | {"version": 2}, {}, "version 2"),
        (state | {"batch": 1, "batches": 7}, {}, "epoch of 7 batches"),
        (state, {"packed": tmp_path / "p"}, "packed with 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            fc.Loader(ring, fc.DiskFeature(file), range(50), [3], 10, **options).load_state_dict(other)


def test_a_trainer_names_the_epoch_unless_the_program_has(ring):
    loader = fc.Loader(ring, None, range(50), [3], 10)
    epoch = iter(loader)
    loader.sampler.set_epoch(4)
    next(epoch)
    assert loader.state_dict()["epoch"] == 4
    loader.resume(7, 2)
    loader.sampler.set_epoch(0)
    assert len(list(loader)) == 3


def test_a_batch_can_be_assigned_to_and_can_have_frozen_subclasses(ring):
    @dataclasses.dataclass(frozen=True)
    class Tagged(fc.Batch):
        tag: str = ""

    (batch,) = fc.Loader(ring, None, [1], [3])
    batch.labels = 7
    assert Tagged(**vars(batch)).labels == 7

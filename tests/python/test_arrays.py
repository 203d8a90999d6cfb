import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import featcache as fc


class Foreign:
    """Another library's array: it has nothing but DLPack, and notes the stream that it is asked for."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64", "complex64"])
def test_any_dtype_and_strides_come_back_from_the_device(dtype, device):
    values = np.arange(60).reshape(5, 4, 3).astype(dtype)[::-2, :, 1:].transpose(1, 0, 2)
    array = fc.asarray(values, device=device)
    assert (array.shape, array.dtype, array.device, len(array)) == (values.shape, dtype, device, 4)
    assert_array_equal(array.numpy(), values, strict=True)
    assert_array_equal(np.asarray(array), values, strict=True)


def test_host_memory_is_shared_both_ways_and_stays_read_only(table):
    assert np.shares_memory(np.from_dlpack(fc.asarray(table)), table)
    assert np.shares_memory(fc.asarray(Foreign(table)).numpy(), table)
    table.flags.writeable = False
    assert not fc.asarray(table).numpy().flags.writeable
    # The older protocol cannot say so, and gets a copy.
    assert not np.shares_memory(fc.asarray(Foreign(fc.asarray(table))).numpy(), table)
    with pytest.raises(ValueError, match="read-only"):
        fc.MemoryFeature(table).update([0], table[:1])


def test_an_array_lives_as_long_as_the_library_needs_it_and_no_longer():
    values = np.arange(6.0).reshape(3, 2).copy()
    alive = weakref.ref(values)
    future = fc.HostCache(fc.MemoryFeature(values), 0).read_async([2])
    del values
    gc.collect()
    assert alive() is not None
    assert future.wait().numpy().tolist() == [[4, 5]]
    del future
    fc.num_gpus()
    assert alive() is None


@pytest.mark.parametrize("values", [np.zeros(2, ">f4"), np.array(["a"]), [object()], np.zeros(2, np.longdouble), None])
def test_what_is_no_array_of_numbers_is_refused(values):
    with pytest.raises(fc.errors.ValueError):
        fc.asarray(values)


def test_a_bad_device_or_stream_is_refused(table):
    with pytest.raises(ValueError, match="tpu"):
        fc.asarray(table, device="tpu")
    with pytest.raises(fc.DeviceError, match="cuda:99"):
        fc.asarray(table, device=99)
    with pytest.raises(ValueError, match="7 is not a CUDA stream"):
        fc.MemoryFeature(table).read([0], stream=7)


def test_a_producer_is_asked_for_the_stream_that_will_use_its_array(table, new_stream):
    stream = new_stream()
    foreign = Foreign(fc.asarray(table, device="cuda:0"))
    assert foreign.__dlpack_device__() == (2, 0)
    assert fc.asarray(foreign).device == "cuda:0"
    assert_array_equal(fc.asarray(foreign, stream=stream).numpy(), table)
    assert foreign.streams == [1, stream]


def test_a_result_of_one_stream_is_safe_on_any_other(table, new_stream):
    first, second, third = new_stream(), new_stream(), new_stream()
    ring = fc.Graph.from_edges(np.arange(500), np.roll(np.arange(500), 1)).to("cuda:0")
    looped = fc.add_self_loops(ring, stream=first)
    once = fc.spmm(looped, fc.asarray(table, device="cuda:0"), stream=second)
    twice = fc.spmm(ring, Foreign(once), stream=third)
    expected = np.roll(table + np.roll(table, -1, axis=0), -1, axis=0)
    assert_array_equal(np.from_dlpack(twice, device="cpu"), expected)
    out = fc.asarray(table, device="cuda:0")
    assert fc.spmm(ring, once, out=out, stream=first) is out
    assert_array_equal(out.numpy(), expected)
    for stream in first, second, third:
        fc.synchronize("cuda:0", stream)

"""Lets a graph or a lease pass through torch's dispatcher, which takes only tensors and plain values.

A *handle* is a NumPy array of one number, which names the object. `torch.compile` takes such an attribute for an input,
so one compiled model serves every batch. Whatever shares the handle's memory, as a tensor over it does, keeps the
object alive. Handles are made with their objects, as compiled code could not make one.
"""

import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Memory(bytearray):
    named: Any


_numbers = itertools.count()
_memory_by_number: "weakref.WeakValueDictionary[int, _Memory]" = weakref.WeakValueDictionary()


def make_handle(named: object) -> NDArray[np.int64]:
    """`named` must not refer to the handle, or only the garbage collector would free the two."""
    number = next(_numbers)
    memory = _memory_by_number[number] = _Memory(number.to_bytes(8, "little"))
    memory.named = named
    return np.frombuffer(memory, np.int64)


def named_by(number: int) -> Any:
    return _memory_by_number[number].named

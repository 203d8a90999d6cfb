"""Arguments that are no arrays, in the forms that the native half takes."""

import operator
import os
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias, TypeVar

import numpy as np

from featcache import _native, errors

#: A cudaStream_t as an int, a torch or CuPy stream, or None for the default.
StreamLike: TypeAlias = Any
#: "cpu", "pinned", "cuda", "cuda:N", a device's number, or a torch device.
DeviceLike: TypeAlias = Any
#: A name such as "float32", or a NumPy or torch dtype.
DTypeLike: TypeAlias = Any
#: None, a folder, or several.
Folders: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_Choice = TypeVar("_Choice", bound=Enum)


def stream_handle(stream: StreamLike) -> int:
    if stream is None:
        return 0
    pointer: Any = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    handle = operator.index(pointer)
    # 1 and 2 are CUDA's default streams. No other stream lies in the first page, and CUDA would follow the pointer.
    if handle < 0 or 2 < handle < 4096:
        raise errors.ValueError(f"{handle} is not a CUDA stream")
    return handle


def device_name(device: DeviceLike) -> str:
    return _native.placement_name(f"cuda:{device}" if isinstance(device, int | np.integer) else str(device))


def device_number(device: DeviceLike) -> int:
    name = device_name(device)
    if not name.startswith("cuda:"):
        raise errors.ValueError(f"{name} is not a CUDA device")
    return int(name.removeprefix("cuda:"))


def dtype_name(dtype: DTypeLike) -> str | None:
    if dtype is None:
        return None
    name = str(dtype).removeprefix("torch.")
    return name if name == "bfloat16" else np.dtype(name if type(dtype).__module__ == "torch" else dtype).name


def raw_dtype_name(dtype: DTypeLike) -> str | None:
    """As `dtype_name`, for the elements of a file. Those may also be float8, and must be little-endian."""
    if getattr(dtype, "__name__", str(dtype)).removeprefix("torch.") in ("float8", "float8_e4m3fn"):
        return "float8"
    if isinstance(dtype, np.dtype | str) and str(dtype).startswith(">"):
        raise errors.ValueError(f"{dtype} is big-endian, so such rows cannot be served as they lie")
    return dtype_name(dtype)


def shape_list(shape: int | Sequence[int]) -> list[int]:
    return [operator.index(extent) for extent in (np.atleast_1d(shape))]


def capacity_text(capacity: int | float | str) -> str:
    if isinstance(capacity, str):
        return capacity
    if isinstance(capacity, float) and not capacity.is_integer():
        raise errors.ValueError(f'the capacity {capacity} is not a number of bytes; write a share as "10%"')
    return str(int(capacity))


def path_text(path: str | bytes | os.PathLike[str]) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise errors.ValueError(f"the path {text!r} has a NUL in it")
    return text


def path_list(paths: Folders) -> list[str]:
    if paths is None:
        return []
    several = isinstance(paths, Sequence) and not isinstance(paths, str | bytes)
    names: Any = paths if several else [paths]
    return [path_text(name) for name in names]


def random_seed(seed: int) -> int:
    return operator.index(seed) % 2**64


def choice(choices: type[_Choice], name: str, what: str) -> _Choice:
    try:
        return choices[name]
    except KeyError:
        raise errors.ValueError(f"{what} is {name!r}, but must be one of {', '.join(choices.__members__)}") from None


def shared_name(name: str | None) -> str:
    """Empty for a cache that is not shared."""
    if not isinstance(name, str | None):
        raise TypeError(f'shared is the name by which processes find a cache, such as "features", not {name!r}')
    if name == "":
        raise errors.ValueError("the name of a shared cache is empty; give None for a cache of this process alone")
    return name or ""

"""The array that results come in when they are neither NumPy's nor torch's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featcache import _native, errors
from featcache._arguments import DeviceLike, StreamLike, device_name, stream_handle
from featcache._loans import Loans, require_standing

DLPACK_CPU = 1
DLPACK_CUDA = 2


def is_cuda(device: str) -> bool:
    return device.startswith("cuda:")


_READY_AT_ONCE = _native.Ready()


def ready_on(device: str, stream: int) -> _native.Ready:
    return _native.Ready(device, stream) if is_cuda(device) else _READY_AT_ONCE


class Array:
    """Elements in host or device memory. Make one with `asarray`; hand it on by DLPack, or with `numpy()`.

    An array on a device knows when it is complete, and any stream that it is handed to waits for that.
    """

    def __init__(self, native: _native.Array, ready: _native.Ready, loans: Loans = ()) -> None:
        self._native = native
        self._ready = ready
        self._loans = loans

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for it, such as "float32"."""
        return self._native.dtype

    @property
    def device(self) -> str:
        """One of "cpu", "pinned" and "cuda:N"."""
        return self._native.device

    def to(self, device: DeviceLike, *, stream: StreamLike = None) -> "Array":
        """This array if it lies there already, otherwise a complete copy."""
        name = device_name(device)
        if name == self.device:
            return self
        handle = stream_handle(stream)
        return Array(self._on(handle).copy(name, handle), ready_on(name, 0 if is_cuda(self.device) else handle))

    def numpy(self) -> NDArray[Any]:
        """The same memory if it is the host's, otherwise a copy."""
        if self.dtype == "bfloat16":
            raise errors.ValueError("NumPy has no bfloat16; use torch.from_dlpack")
        # Through DLPack, NumPy before 2.1 would make every array read-only, and copy those that are.
        return np.asarray(memoryview((self.to("cpu") if is_cuda(self.device) else self)._on(0).export()))

    def _copy(self) -> "Array":
        return Array(self._on(0).copy(self.device, 0), ready_on(self.device, 0))

    def _on(self, stream: int) -> _native.Array:
        require_standing(self._loans)
        self._ready.precede(stream, self._native)
        return self._native

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CUDA, int(self.device.removeprefix("cuda:"))) if is_cuda(self.device) else (DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        require_standing(self._loans)
        source = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != DLPACK_CPU:
                raise BufferError(f"the array is on {self.device}; move it with to()")
            source = self.to("cpu")
        elif copy or (not self._native.writable and (max_version is None or max_version[0] < 1)):
            # The older protocol cannot say that memory is read-only.
            if copy is False:
                raise BufferError("the array is read-only, which needs DLPack 1.0")
            source = self._copy()
        if stream != -1:
            source._on(stream_handle(None if stream == 1 else stream))
        capsule = source._native.export().__dlpack__(max_version=max_version)
        if source is not self:
            _native.mark_copied(capsule)
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and is_cuda(self.device):
            raise errors.ValueError(f"the array is on {self.device}, so NumPy needs a copy")
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single value has no length")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a featcache.Array cannot be pickled; use numpy()")

    def __repr__(self) -> str:
        return f"featcache.Array(shape={self.shape}, dtype={self.dtype}, device={self.device})"

"""Taking arrays in from any library, and handing results back in the caller's kind."""

import importlib
import os
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from featcache import _native, errors
from featcache._arguments import DeviceLike, StreamLike, stream_handle
from featcache._array import DLPACK_CPU, DLPACK_CUDA, Array, is_cuda, ready_on
from featcache._loans import Loans, borrow, require_standing

#: A NumPy array, a torch tensor, an `Array`, anything else with DLPack, or a list. As a result: one of the first three.
ArrayLike: TypeAlias = Any

_DLPACK_MANAGED = 13
_FIRST_PROCESS = os.getpid()
_Native = TypeVar("_Native")


class Kind(IntEnum):
    """Whose arrays results are. The highest among the operands wins."""

    OWN = 0
    NUMPY = 1
    TORCH = 2


class Held(Generic[_Native]):
    """A native object that a call made, with that call's kind and the point at which it is complete."""

    def __init__(self, native: _Native, kind: Kind, ready: _native.Ready, loans: Loans = ()) -> None:
        self._native = native
        self._kind = kind
        self._ready = ready
        self._loans = loans

    @property
    def device(self) -> str:
        """One of "cpu", "pinned" and "cuda:N"."""
        return str(self._native.device)  # type: ignore[attr-defined]

    def _on(self, stream: int) -> _Native:
        require_standing(self._loans)
        self._ready.precede(stream, None)
        return self._native

    def _part(self, array: _native.Array) -> ArrayLike:
        require_standing(self._loans)
        if self._loans:  # A view would not notice if they ended.
            return present(Array(array, self._ready)._copy()._on(0), self._kind, ready_on(array.device, 0))
        # Kernels trust these arrays, so they are read-only where the kind can say that.
        return present(array if self._kind == Kind.TORCH else array.read_only(), self._kind, self._ready)


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _torch() -> Any:
    return sys.modules.get("torch") or importlib.import_module("torch")


def _kind_among(operands: tuple[object, ...]) -> Kind:
    """That of the arrays or, if there are none, of the calls that made the other operands."""
    kind: Kind | None = None
    inherited = Kind.OWN
    for operand in operands:
        if operand is None:
            continue
        if isinstance(operand, Held):
            inherited = max(inherited, operand._kind)
        elif isinstance(operand, np.ndarray):
            kind = Kind.NUMPY
        elif isinstance(operand, Array):
            kind = kind or Kind.OWN
        elif _is_tensor(operand):
            return Kind.TORCH
    return inherited if kind is None else kind


def present(native: _native.Array, kind: Kind, ready: _native.Ready) -> ArrayLike:
    array = Array(native, ready)
    if kind == Kind.TORCH:
        # A tensor can always be written, but the memory may be a read-only mapping. On a negative stride torch aborts.
        if not native.writable or min(native.strides, default=0) < 0:
            array = array._copy()
        # On the host there is no stream to agree on, and a bare capsule is quicker.
        return _torch().from_dlpack(array if is_cuda(native.device) else array._native.export().__dlpack__())
    return array.numpy() if kind == Kind.NUMPY and not is_cuda(array.device) and array.dtype != "bfloat16" else array


def _cuda_device(operand: Any) -> str | None:
    if isinstance(operand, (Array, Held)):
        return operand.device if is_cuda(operand.device) else None
    return str(operand.device) if operand is not None and _is_tensor(operand) and operand.is_cuda else None


def _capsule_of(value: Any, stream: int | None) -> Any:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return value.__dlpack__(stream=stream)


def _tensor_capsule(tensor: Any, stream: int | None) -> Any:
    if not tensor.is_cuda:
        return _capsule_of(tensor, stream)
    # torch exports only from its current device.
    with _torch().cuda.device(tensor.device):
        return _capsule_of(tensor, stream)


def _torch_stream(device: str) -> StreamLike:
    cuda = _torch().cuda
    # Until torch has started CUDA, its stream is the default one.
    return cuda.current_stream(device) if cuda.is_initialized() else None


class Call:
    """The operands and the stream of one call. Without a stream, one for torch on a device takes its current one."""

    def __init__(self, stream: StreamLike, *operands: object, kind: Kind | None = None, device: str = "cpu") -> None:
        self.kind = _kind_among(operands) if kind is None else kind
        self.device = device
        if self.kind == Kind.TORCH and not is_cuda(device):
            self.device = next(filter(None, map(_cuda_device, operands)), device)
        if stream is None and self.kind == Kind.TORCH and is_cuda(self.device):
            stream = _torch_stream(self.device)
        self.stream = stream_handle(stream)
        #: Of the operands so far. What goes on using one after the call keeps these.
        self.loans: Loans = ()

    def array(self, value: ArrayLike, *, ask_cuda: bool = False) -> _native.Array:
        """The same memory, ready in the order of the stream."""
        if isinstance(value, Array):
            self.loans += value._loans
            return value._on(self.stream)
        if tensor := _is_tensor(value):
            # PyG's EdgeIndex and Index only wrap the tensor that has the memory.
            value = value.as_tensor() if hasattr(value, "as_tensor") else value
            self.loans += (borrow(value),)
            if value.requires_grad or value.is_conj() or value.is_neg():
                value = value.detach().resolve_conj().resolve_neg()
        elif isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            value = np.asarray(value)
            if value.dtype.kind not in "biufc":
                raise errors.ValueError(f"an array must hold numbers, not {value.dtype}")
            return _native.Array.borrow(value, ask_cuda)
        # Whether a tensor is pinned is a question to CUDA, which a forked child must not ask.
        plain = tensor and value.is_cpu and (os.getpid() != _FIRST_PROCESS or not value.is_pinned())
        device_type = DLPACK_CPU if plain else value.__dlpack_device__()[0]
        # The protocol's name for the null stream is 1.
        stream = (self.stream or 1) if device_type in (DLPACK_CUDA, _DLPACK_MANAGED) else None
        try:
            capsule = (_tensor_capsule if tensor else _capsule_of)(value, stream)
        except (BufferError, RuntimeError) as error:
            raise errors.ValueError(f"the array cannot be shared by DLPack: {error}") from error
        return _native.Array.borrow(capsule, ask_cuda or device_type != DLPACK_CPU)

    def ids(self, value: ArrayLike) -> _native.Array:
        """As `array`, and lists and narrow NumPy integers become int64."""
        if isinstance(value, Sequence | np.ndarray):
            listed = not isinstance(value, np.ndarray)
            value = np.asarray(value)
            narrow = value.dtype.kind in "iu" and value.dtype.itemsize < 8 and value.dtype != np.int32
            if narrow or (listed and value.size == 0):
                value = value.astype(np.int64)
        return self.array(value)

    def values(self, value: ArrayLike) -> _native.Array:
        """As `array`, or a copy if its rows are not packed."""
        return self.array(value).packed(True, self.stream)

    def packed(self, value: ArrayLike) -> _native.Array:
        return self.array(value).packed(False, self.stream)

    def maybe_ids(self, value: ArrayLike | None) -> _native.Array | None:
        return None if value is None else self.ids(value)

    def maybe_values(self, value: ArrayLike | None) -> _native.Array | None:
        return None if value is None else self.values(value)

    def output(self, out: ArrayLike | None) -> _native.Array | None:
        if out is not None and not hasattr(out, "__dlpack__"):
            raise errors.ValueError(f"out must be an array, not {type(out).__name__}")
        return None if out is None else self.array(out)

    def held(self, value: Held[_Native], expected: type[Held[_Native]]) -> _Native:
        if not isinstance(value, expected):
            raise TypeError(f"expected a featcache.{expected.__name__}, not {type(value).__name__}")
        self.loans += value._loans
        return value._on(self.stream)

    def ready(self, device: str) -> _native.Ready:
        """The end of what is queued so far."""
        return ready_on(device, self.stream)

    def result(self, native: _native.Array, out: ArrayLike | None = None) -> ArrayLike:
        if out is None:
            return present(native, self.kind, self.ready(native.device))
        if isinstance(out, Array):
            out._ready = self.ready(out.device)
        return out


def asarray(values: ArrayLike, device: DeviceLike = None, *, stream: StreamLike = None) -> Array:
    """An `Array` over the same memory, or a copy on `device` if they lie elsewhere."""
    if not isinstance(values, Array):
        call = Call(stream, values)
        native = call.array(values)
        values = Array(native, call.ready(native.device), call.loans)
        stream = call.stream
    array: Array = values
    return array if device is None else array.to(device, stream=stream)

"""Taking arrays in from any library, and handing results back in the caller's kind."""

import weakref
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from featcache import _native, errors
from featcache._arguments import DeviceLike, StreamLike, stream_handle
from featcache._array import DLPACK_CPU, DLPACK_CUDA, Array, is_cuda, ready_on
from featcache._handles import make_handle
from featcache._loans import Loans, borrow, note_write, require_standing
from featcache._masks import refuse_mask_of_bytes
from featcache._torch_exchange import borrow_tensor, current_stream, is_tensor, refuse_as_output, tensor_of

#: A NumPy array, a torch tensor, an `Array`, anything else with DLPack, or a list. As a result: one of the first three.
ArrayLike: TypeAlias = Any

_DLPACK_MANAGED = 13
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
        # torch.compile can read plain attributes, but not those of a native object.
        self._device = str(native.device)  # type: ignore[attr-defined]
        self._sizes = self._find_sizes()
        for_torch = object.__new__(type(self))
        vars(for_torch).update(vars(self), _kind=Kind.TORCH)
        self._handle = make_handle(for_torch)

    def _find_sizes(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def device(self) -> str:
        """One of "cpu", "pinned" and "cuda:N"."""
        return self._device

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
        elif is_tensor(operand):
            return Kind.TORCH
    return inherited if kind is None else kind


def present(native: _native.Array, kind: Kind, ready: _native.Ready) -> ArrayLike:
    array = Array(native, ready)
    if kind == Kind.TORCH:
        # A tensor can always be written, but the memory may be a read-only mapping. On a negative stride torch aborts.
        if not native.writable or min(native.strides, default=0) < 0:
            array = array._copy()
        if not is_cuda(native.device):
            return tensor_of(array._native)
        stream = current_stream(native.device)
        return tensor_of(array._on(stream), stream)
    return array.numpy() if kind == Kind.NUMPY and not is_cuda(array.device) and array.dtype != "bfloat16" else array


#: By the id of a NumPy array from `mapped_view`.
_MAPPED: dict[int, _native.Array] = {}


def mapped_view(array: Array) -> ArrayLike:
    """NumPy's view of a mapped file. A call takes the array itself for it, which knows if the file changes."""
    view = array.numpy()
    _MAPPED[id(view)] = array._native
    weakref.finalize(view, _MAPPED.pop, id(view))
    return view


def _cuda_device_among(operands: tuple[Any, ...]) -> str | None:
    for operand in operands:
        if isinstance(operand, (Array, Held)):
            if is_cuda(device := operand.device):
                return device
        elif operand is not None and is_tensor(operand) and operand.is_cuda:
            return f"cuda:{operand.get_device()}"
    return None


def _capsule_of(value: Any, stream: int | None) -> Any:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return value.__dlpack__(stream=stream)


class Call:
    """The operands and the stream of one call. Without a stream, one for torch on a device takes its current one."""

    def __init__(self, stream: StreamLike, *operands: object, kind: Kind | None = None, device: str = "cpu") -> None:
        self.kind = _kind_among(operands) if kind is None else kind
        self.device = device
        #: Set if the call is for torch on a device.
        self._torch_stream: int | None = None
        if self.kind is Kind.TORCH:
            self.device = device if is_cuda(device) else _cuda_device_among(operands) or device
            if is_cuda(self.device):
                self._torch_stream = current_stream(self.device)
        self.stream = (self._torch_stream or 0) if stream is None else stream_handle(stream)
        #: Of the operands so far. What goes on using one after the call keeps these.
        self.loans: Loans = ()

    def array(self, value: ArrayLike, *, ask_cuda: bool = False) -> _native.Array:
        """The same memory, ready in the order of the stream."""
        if isinstance(value, Array):
            self.loans += value._loans
            return value._on(self.stream)
        if is_tensor(value):
            return self._tensor(value, ask_cuda)
        if (mapped := _MAPPED.get(id(value))) is not None and mapped.shape == list(value.shape):
            mapped.require_unchanged()
            return mapped
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            if isinstance(getattr(value, "_native", None), _native.Feature):
                raise errors.ValueError("an array is needed here, not a feature; read or acquire its rows first")
            value = np.asarray(value)
            if value.dtype.kind not in "biufc":
                raise errors.ValueError(f"an array must hold numbers, not {value.dtype}")
            return _native.Array.borrow(value, ask_cuda)
        device_type = value.__dlpack_device__()[0]
        # The protocol's name for the null stream is 1.
        stream = (self.stream or 1) if device_type in (DLPACK_CUDA, _DLPACK_MANAGED) else None
        try:
            capsule = _capsule_of(value, stream)
        except (BufferError, RuntimeError) as error:
            raise errors.ValueError(f"the array cannot be shared by DLPack: {error}") from error
        return _native.Array.borrow(capsule, ask_cuda or device_type != DLPACK_CPU)

    def _tensor(self, tensor: Any, ask_cuda: bool) -> _native.Array:
        # PyG's EdgeIndex and Index only wrap the tensor that has the memory.
        tensor = tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor
        self.loans += (borrow(tensor),)
        native = borrow_tensor(tensor, ask_cuda)
        if tensor.is_cuda:
            device = native.device
            producer = self._torch_stream if device == self.device else None
            if producer is None:
                producer = current_stream(device)
            if producer != self.stream:
                _native.Ready(device, producer).precede(self.stream, None)
        return native

    def ids(self, value: ArrayLike, among: int | None = None) -> _native.Array:
        """As `array`, and lists and narrow NumPy integers become int64. With `among` rows, a mask is refused."""
        if isinstance(value, Sequence | np.ndarray):
            listed = not isinstance(value, np.ndarray)
            value = np.asarray(value)
            narrow = value.dtype.kind in "iu" and value.dtype.itemsize < 8 and value.dtype != np.int32
            if narrow or (listed and value.size == 0):
                refuse_mask_of_bytes(value, among)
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
        if out is None:
            return None
        if is_tensor(out):
            refuse_as_output(out)
        inputs = len(self.loans)
        native = self.array(out)
        note_write(self.loans[inputs:])
        return native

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
            # The usual cases for torch need no event, as the result is on the host or on the stream that will use it.
            if (
                self.kind is Kind.TORCH
                and native.writable
                and (self._torch_stream == self.stream or not is_cuda(native.device))
            ):
                return tensor_of(native, self._torch_stream)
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

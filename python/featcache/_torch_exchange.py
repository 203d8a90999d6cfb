"""Tensors to and from native arrays. Importing this module does not import torch.

An operation on a small graph takes less time than torch's DLPack protocol and its stream objects do, so these functions
use raw stream handles and bare capsules.
"""

import functools
import importlib
import os
import sys
from typing import Any

from featcache import _native, errors

_FIRST_PROCESS = os.getpid()


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def _torch() -> Any:
    return importlib.import_module("torch")


@functools.cache
def _share_allocator() -> None:
    """From now on torch allocates featcache's device arrays.

    It can then follow a result from stream to stream, reclaim idle memory, and give a CUDA graph its own.
    """
    _torch().cuda.init()
    _native.use_torch_allocator()


def current_stream(device: str) -> int:
    """torch's, on "cuda:N". This is the first thing that any work for torch on a device asks."""
    _share_allocator()
    stream: int = _torch()._C._cuda_getCurrentRawStream(int(device[5:]))
    return stream


def refuse_as_output(tensor: Any) -> None:
    """Throws for a tensor that cannot be written as `out`."""
    if tensor.requires_grad and _torch().is_grad_enabled():
        raise errors.ValueError(
            "out requires a gradient, which autograd could not follow through this write; use torch.no_grad(), or the "
            "operations of featcache.torch"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise errors.ValueError("out is a conjugated or negated view, of which only a copy would be written")


def borrow_tensor(tensor: Any, ask_cuda: bool) -> _native.Array:
    """The same memory. On a device it is ready in the order of torch's current stream."""
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    try:
        capsule = _torch().to_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise errors.ValueError(f"the array cannot be shared by DLPack: {error}") from error
    # Whether a tensor is pinned is a question to CUDA, which a forked child must not ask.
    pinned = tensor.is_cpu and os.getpid() == _FIRST_PROCESS and tensor.is_pinned()
    return _native.Array.borrow(capsule, ask_cuda or pinned)


def tensor_of(native: _native.Array, stream: int | None = None) -> Any:
    """A tensor over a writable array. On a device, it must be ready in the order of `stream`, torch's current one."""
    torch = _torch()
    owned = None if stream is None else _native.torch_handle(native)
    if owned is None:
        return torch.from_dlpack(native.export().__dlpack__())
    handle, allocated_for = owned
    # Despite its name, the function for a single handle leaves that to its caller, who would leak the tensor.
    (tensor,) = torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([handle])
    if allocated_for != stream:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor

"""Between tensors and the rest of the package."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from featcache import errors
from featcache._array import Array, ready_on
from featcache._exchange import ArrayLike, Held, Kind, asarray, present
from featcache._masks import refuse_mask_of_bytes

_Held = TypeVar("_Held", bound=Held[Any])
_Function = TypeVar("_Function", bound=Callable[..., Any])


def as_tensor(values: ArrayLike) -> Tensor:
    """The same memory, or a copy if that is read-only."""
    if isinstance(values, Tensor):
        return values
    array = asarray(values)
    tensor: Tensor = present(array._on(0), Kind.TORCH, array._ready)
    return tensor


def id_tensor(ids: ArrayLike, among: int | None = None) -> Tensor:
    """Integers of any shape, as int32 or int64. Unsigned keys keep their bits. With `among` rows, a mask is refused."""
    tensor = as_tensor(ids)
    if tensor.dtype in (torch.int32, torch.int64):
        return tensor
    if tensor.dtype == torch.uint64:
        return tensor.view(torch.int64)
    if tensor.numel() > 0 and (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool):
        raise errors.ValueError(f"ids must be integers, not {tensor.dtype}")
    refuse_mask_of_bytes(tensor, among)
    return tensor.long()


def as_table(rows: ArrayLike) -> ArrayLike:
    """The array, or a copy if its rows are not packed."""
    array = asarray(rows)
    packed = array._on(0).packed(True, 0)
    return rows if packed.strides == array._native.strides else Array(packed, ready_on(packed.device, 0))


def refuse_trainable(table: ArrayLike) -> None:
    """For adapters whose originals would train the tensor."""
    if getattr(table, "requires_grad", False):
        raise errors.ValueError(
            "rows that are read carry no gradient; train them with featcache.torch.Embedding, or detach them"
        )


def uncompiled(function: _Function) -> _Function:
    """`torch.compile` breaks its graph at the function, in place of looking inside."""
    return cast(_Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def require_type(held: object, expected: type) -> None:
    if not isinstance(held, expected):
        raise TypeError(f"expected a featcache.{expected.__name__}, not {type(held).__name__}")


def for_torch(held: _Held, expected: type[_Held]) -> _Held:
    """The same graph, groups or lease, but what is made from it is tensors, on torch's current stream."""
    require_type(held, expected)
    if held._kind == Kind.TORCH:
        return held
    twin = object.__new__(type(held))
    vars(twin).update(vars(held), _kind=Kind.TORCH)
    return twin


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


#: If set, `draw_seed` uses it in place of torch's own generator.
seed_source: ContextVar[torch.Generator | None] = ContextVar("seed_source", default=None)


def draw_seed() -> int:
    """From torch's generator, so that `torch.manual_seed` decides it, and each worker of a data loader has its own."""
    return int(torch.randint(2**63 - 1, (), device="cpu", generator=seed_source.get()))

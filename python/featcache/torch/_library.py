"""Registering an operator with `torch.library`: its kernel, the shape of its result, and its gradients.

torch 2.3 has no `custom_op`, so the registrations are made one by one.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd.forward_ad import unpack_dual

from featcache import errors

_LIBRARY = torch.library.Library("featcache", "DEF")  # type: ignore[no-untyped-call]
_register_fake = getattr(torch.library, "register_fake", None) or torch.library.impl_abstract


def _lacks_plain_memory(tensor: Tensor) -> bool:
    """The dispatcher would not take such a tensor to the kernel, which refuses it, but give a result without values."""
    return tensor.is_meta or tensor.is_nested or tensor._is_zerotensor() or isinstance(tensor, FakeTensor)


@dataclass(frozen=True)
class Gradient:
    """That by one argument of an operator."""

    #: Takes the gradient by the result, and the call's arguments and its `result` as attributes. If it calls only
    #: operators, it can be differentiated in turn.
    compute: Callable[[Tensor, Any], Tensor]
    #: The names of the tensors that it reads, or a function of the call that gives them. Others are not kept.
    reads: Collection[str] | Callable[[Any], Collection[str]] = ()


class Operator:
    """`torch.ops.featcache.NAME`, which gives one new tensor. Call it with all of its arguments, by position."""

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Tensor],
        empty_result: Callable[[Any], Tensor],
        gradients: Mapping[str, Gradient],
    ) -> None:
        """`empty_result` takes the arguments as attributes. Arguments without a gradient are constants."""
        name, _, arguments = schema.removesuffix(")").partition("(")
        self._names = [argument.split()[-1] for argument in arguments.split(",")]
        self._gradients = [gradients.get(argument) for argument in self._names]
        _LIBRARY.define(f"{schema} -> Tensor")  # type: ignore[no-untyped-call]
        self._registered = getattr(torch.ops.featcache, name).default
        methods = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        self._function: Any = type(f"featcache_{name}_", (torch.autograd.Function,), methods)
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        _LIBRARY.impl(name, self._with_autograd, "Autograd")  # type: ignore[no-untyped-call]
        _register_fake(f"featcache::{name}", lambda *values: empty_result(self._call_of(values)), lib=_LIBRARY)

    def __call__(self, *values: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return cast(Tensor, self._registered(*values))
        if torch._C._len_torch_dispatch_stack() == 0:
            for value in values:
                if isinstance(value, Tensor) and _lacks_plain_memory(value):
                    raise errors.ValueError(
                        "only a dense tensor with memory can be used; this one is fake, nested or meta"
                    )
        return cast(Tensor, self._with_autograd(*values))  # This spares one of two trips through the dispatcher.

    def _call_of(self, values: tuple[Any, ...]) -> SimpleNamespace:
        return SimpleNamespace(**dict(zip(self._names, values, strict=True)))

    def _with_autograd(self, *values: Any) -> Any:
        tensors = [value for value in values if isinstance(value, Tensor)]
        if torch._C._is_tracing() or any(unpack_dual(x).tangent is not None for x in tensors):  # type: ignore[no-untyped-call]
            raise RuntimeError("featcache's operations can be neither traced nor differentiated in forward mode")
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return self._function.apply(*values)
        return self._without_autograd(values)

    def _without_autograd(self, values: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self._registered(*values)

    def _forward(self, ctx: Any, *values: Any) -> Any:
        call = self._call_of(values)
        call.result = result = self._without_autograd(values)
        ctx.gradients = [
            rule if wanted else None for rule, wanted in zip(self._gradients, ctx.needs_input_grad, strict=True)
        ]
        rules = filter(None, ctx.gradients)
        ctx.read = sorted(
            {name for rule in rules for name in (rule.reads(call) if callable(rule.reads) else rule.reads)}
        )
        ctx.save_for_backward(*(getattr(call, name) for name in ctx.read))
        # A handle is kept as it is: a hook on saved tensors might keep only a copy, which would not hold its graph.
        ctx.rest = {
            name: None if isinstance(value, Tensor) and name not in ("graph", "groups") else value
            for name, value in vars(call).items()
        }
        return result

    def _backward(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call = SimpleNamespace(**ctx.rest | dict(zip(ctx.read, ctx.saved_tensors, strict=True)))
        return tuple(rule.compute(grad, call) if rule else None for rule in ctx.gradients)

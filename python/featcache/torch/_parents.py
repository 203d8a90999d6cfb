"""Lets a model's methods reach the embeddings in it, and notices an embedding that no optimiser trains.

An embedding has no parameters: other optimisers, their checkpoints and DistributedDataParallel would all count a
stand-in for one. But `Module.requires_grad_` and `Module.zero_grad` act only on parameters, and torch has no hook for
either. So once there is an embedding, those two methods are wrapped.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from featcache import errors

#: Embeddings that have got a gradient, and never an optimiser.
untrained: "weakref.WeakSet[torch.nn.Module]" = weakref.WeakSet()


def _reaching(embedding_type: type, name: str) -> Callable[..., Any]:
    original = getattr(torch.nn.Module, name)

    @functools.wraps(original)
    def method(self: torch.nn.Module, *arguments: Any, **keywords: Any) -> Any:
        for module in self.modules():
            if isinstance(module, embedding_type) and module is not self:
                getattr(module, name)(*arguments, **keywords)
        return original(self, *arguments, **keywords)

    return method


def _refuse_untrained(*_: object) -> None:
    if untrained:
        gc.collect()  # One that was dropped is no fault.
    for embedding in list(untrained):
        untrained.discard(embedding)
        raise errors.Error(
            f"{embedding} has gradients, but is not among a model's parameters, so torch's optimisers do not train it; "
            "also give it to one of featcache.torch, such as SparseSGD or SparseAdagrad, or freeze "
            "it with requires_grad_(False)"
        )


@functools.cache
def connect_to_torch(embedding_type: type) -> None:
    for name in ("requires_grad_", "zero_grad"):
        setattr(torch.nn.Module, name, _reaching(embedding_type, name))
    register_optimizer_step_pre_hook(_refuse_untrained)

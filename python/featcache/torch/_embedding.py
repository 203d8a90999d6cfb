from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from featcache import errors
from featcache._exchange import ArrayLike
from featcache._features import Feature, native_feature
from featcache.torch._tensors import as_tensor, id_tensor


class _CollectGradient(torch.autograd.Function):
    """Gives the rows as a result of `anchor`, and puts their gradient on the embedding's list."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, embedding: "Embedding", ids: Tensor, rows: Tensor) -> Tensor:
        ctx.embedding = embedding
        ctx.save_for_backward(ids)
        ctx.mark_dirty(rows)  # Otherwise the result would be a view that may not be changed in place.
        return rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        # The caller may reuse either before the step.
        ctx.embedding._gradients.append((ctx.saved_tensors[0].to(grad.device, torch.int64, copy=True), grad.clone()))
        return None, None, None, None


class Embedding(torch.nn.Module):
    """A trainable table whose rows stay in a feature, through any tiers. `SparseSGD` or `SparseAdagrad` updates it.

    It has no parameters, so `to()` and other optimisers leave it alone. Rows arrive where the feature puts its results.
    `state_dict()` flushes a table that is stored in a folder, and holds a copy of one that is in memory.
    """

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        if "float" not in native_feature(feature).dtype:
            raise errors.ValueError(f"an embedding's rows must be floats, not {feature.dtype}")
        self.feature = feature
        self._anchor = torch.empty(0, device="cpu", requires_grad=True)
        #: Ids and the gradients of their rows, since the last step.
        self._gradients: list[tuple[Tensor, Tensor]] = []

    def forward(self, ids: ArrayLike) -> Tensor:
        """The rows of ids of any shape."""
        given = id_tensor(ids)
        flat = given.reshape(-1)
        return self._trainable(flat, self.feature.read(flat)).view((*given.shape, *self.feature.row_shape))

    def _trainable(self, ids: Tensor, rows: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and self._anchor.requires_grad):
            return rows
        return _CollectGradient.apply(self._anchor, self, ids, rows)  # type: ignore[no-any-return]

    def requires_grad_(self, requires_grad: bool = True) -> "Embedding":
        """Freezes or thaws the table. A parent module's method of this name does not reach it."""
        self._anchor.requires_grad_(requires_grad)
        return self

    def get_extra_state(self) -> Tensor | None:
        return saved_rows(self.feature)

    def set_extra_state(self, state: Tensor | None) -> None:
        restore_rows(self.feature, state)

    def extra_repr(self) -> str:
        return repr(self.feature)


def saved_rows(feature: Feature) -> Tensor | None:
    """What a checkpoint needs of a table: its rows if they are in memory, and otherwise only that they are durable."""
    feature.flush()
    *_, table = feature.stats().tiers
    return as_tensor(feature.read()) if table.name == "memory" else None


def restore_rows(feature: Feature, rows: Tensor | None) -> None:
    if rows is not None:
        feature.update(None, rows)
    elif feature.stats().tiers[-1].name == "memory":
        raise errors.ValueError("the checkpoint has no rows, as its table was on the disk; open that table instead")

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from featcache import errors
from featcache._exchange import ArrayLike
from featcache._features import Feature, native_feature
from featcache.torch._checkpoints import restore_rows, saved_rows
from featcache.torch._parents import connect_to_torch, untrained
from featcache.torch._tensors import id_tensor, uncompiled

_WITNESSES = 1024
#: The gradient of an embedding's anchor. It is so small that no clipping of that alone changes it.
_ANCHOR_GRADIENT = 2.0**-40


class _CollectGradient(torch.autograd.Function):
    """Gives the rows as a result of `anchor`, and puts their gradient on the embedding's list."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, embedding: "Embedding", ids: Tensor, rows: Tensor) -> Tensor:
        ctx.embedding = embedding
        ctx.ids = ids.to(rows.device, torch.int64, copy=True)  # The caller may reuse them before the step.
        ctx.mark_dirty(rows)  # Otherwise the result would be a view that may not be changed in place.
        return rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        ctx.embedding._add_gradient(ctx.ids, grad)
        return None, None, None, None


class Embedding(torch.nn.Module):
    """A trainable table whose rows stay in a feature, through any tiers. `SparseSGD` or `SparseAdagrad` updates it.

    It has no parameters, so `to()` and other optimisers leave it alone, but a parent's `zero_grad` and `requires_grad_`
    reach it. Rows arrive where the feature puts its results.
    A table that takes no updates is frozen. `state_dict()` holds a copy of a table in memory, and flushes any other.
    """

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        if "float" not in native_feature(feature).dtype:
            raise errors.ValueError(f"an embedding's rows must be floats, not {feature.dtype}")
        if feature.codec is not None and not feature._table.read_only_reason:
            raise errors.ValueError(
                f"a table that is quantised to {feature.codec} cannot be trained, as rounding would undo small steps; "
                "train one of floats, or open this one with read_only=True to keep it frozen"
            )
        self.feature = feature
        connect_to_torch(Embedding)
        #: What an optimiser has in place of a parameter. Its gradient is a constant, or NaN if any row's is not
        #: finite. So a GradScaler finds an overflow there, and leaves there the factor by which it unscales.
        self._anchor = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=self._takes_updates())
        self._has_optimizer = False
        #: Some of the last step's ids, by whose rows a checkpoint knows its table.
        self._witnesses = torch.arange(min(feature.num_rows or 0, _WITNESSES), device="cpu")
        #: Ids and the gradients of their rows, since the last step.
        self._gradients: list[tuple[Tensor, Tensor]] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        connect_to_torch(Embedding)
        super().__setstate__(state | {"_has_optimizer": False})  # type: ignore[no-untyped-call]
        self._anchor.data = self._anchor.new_zeros((), dtype=torch.float32)  # In older pickles it is empty.

    def _takes_updates(self) -> bool:
        return not self.feature._table.read_only_reason

    @uncompiled
    def forward(self, ids: ArrayLike) -> Tensor:
        """The rows of ids of any shape."""
        given = id_tensor(ids, self.feature.num_rows)
        flat = given.reshape(-1)
        return self._trainable(flat, self.feature.read(flat)).view((*given.shape, *self.feature.row_shape))

    def _trainable(self, ids: Tensor, rows: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and self._anchor.requires_grad):
            return rows
        if self._anchor.device != rows.device:
            self._anchor.data = torch.empty((), dtype=torch.float32, device=rows.device)
        return _CollectGradient.apply(self._anchor, self, ids, rows)  # type: ignore[no-any-return]

    def _add_gradient(self, ids: Tensor, grad: Tensor) -> None:
        self._gradients.append((ids, grad.clone()))
        zero_or_nan = grad.sum(dtype=torch.promote_types(grad.dtype, torch.float32)).mul_(0).float()
        self._anchor.grad = zero_or_nan + (_ANCHOR_GRADIENT if self._anchor.grad is None else self._anchor.grad)
        if not self._has_optimizer:
            untrained.add(self)

    def _unscaled(self, grad: Tensor) -> Tensor:
        """Multiplied in place by whatever the anchor's gradient has been."""
        marked = self._anchor.grad
        return grad if marked is None else grad.mul_((marked / _ANCHOR_GRADIENT).nan_to_num(1.0))

    def requires_grad_(self, requires_grad: bool = True) -> "Embedding":
        """Freezes or thaws the table. One that takes no updates stays frozen."""
        self._anchor.requires_grad_(requires_grad and self._takes_updates())
        untrained.discard(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._gradients.clear()
        self._anchor.grad = None
        untrained.discard(self)

    def _note_step(self, ids: Tensor) -> None:
        self._witnesses = ids[:: len(ids) // _WITNESSES + 1].clone()

    def get_extra_state(self) -> Tensor:
        return saved_rows(self.feature, self._witnesses)

    def set_extra_state(self, state: Tensor) -> None:
        if (witnesses := restore_rows(self.feature, state)) is not None:
            self._witnesses = witnesses

    def extra_repr(self) -> str:
        return repr(self.feature)

import hashlib
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from featcache import errors
from featcache._exchange import ArrayLike
from featcache._features import Feature, is_in_memory, native_feature
from featcache.torch._tensors import as_tensor, id_tensor, uncompiled

_WITNESSES = 1024
#: The first number of what a checkpoint holds in place of rows.
_CHECKPOINT_VERSION = 1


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
        ctx.embedding._gradients.append((ctx.ids, grad.clone()))
        return None, None, None, None


class Embedding(torch.nn.Module):
    """A trainable table whose rows stay in a feature, through any tiers. `SparseSGD` or `SparseAdagrad` updates it.

    It has no parameters, so `to()` and other optimisers leave it alone. Rows arrive where the feature puts its results.
    A table that takes no updates is frozen. `state_dict()` holds a copy of a table in memory, and flushes any other.
    """

    def __init__(self, feature: Feature) -> None:
        super().__init__()
        if "float" not in native_feature(feature).dtype:
            raise errors.ValueError(f"an embedding's rows must be floats, not {feature.dtype}")
        self.feature = feature
        self._anchor = torch.empty(0, device="cpu", requires_grad=not feature._table.read_only_reason)
        #: Some of the last step's ids, by whose rows a checkpoint knows its table.
        self._witnesses = torch.arange(min(feature.num_rows or 0, _WITNESSES), device="cpu")
        #: Ids and the gradients of their rows, since the last step.
        self._gradients: list[tuple[Tensor, Tensor]] = []

    @uncompiled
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

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._gradients.clear()

    def _note_step(self, ids: Tensor) -> None:
        self._witnesses = ids[:: len(ids) // _WITNESSES + 1].clone()

    def get_extra_state(self) -> Tensor:
        return saved_rows(self.feature, self._witnesses)

    def set_extra_state(self, state: Tensor) -> None:
        restore_rows(self.feature, state)
        if not state.is_floating_point():
            self._witnesses = state[2:].clone()

    def extra_repr(self) -> str:
        return repr(self.feature)


def _digest(feature: Feature, ids: Tensor) -> int:
    rows = feature.read(ids).cpu().view(-1).view(torch.uint8).numpy()
    return int.from_bytes(hashlib.sha256(rows).digest()[:8], "little", signed=True)


def saved_rows(feature: Feature, witnesses: Tensor) -> Tensor:
    """The rows of a table in memory. Any other is made durable, and stands as a digest of some rows and their ids."""
    feature.flush()
    if is_in_memory(feature):
        return as_tensor(feature.read())
    return torch.cat([torch.tensor([_CHECKPOINT_VERSION, _digest(feature, witnesses)], device="cpu"), witnesses.cpu()])


def restore_rows(feature: Feature, saved: Tensor) -> None:
    if saved.is_floating_point():
        feature.update(None, saved)
    elif is_in_memory(feature):
        raise errors.ValueError("the checkpoint has no rows, as its table was on the disk; open that table instead")
    elif saved[0] != _CHECKPOINT_VERSION:
        raise errors.ValueError(f"the checkpoint is of version {int(saved[0])}; it needs a newer featcache")
    elif _digest(feature, saved[2:]) != saved[1]:
        warnings.warn(
            f"the table in {feature._table.folder} is not as it was at the checkpoint, which holds none of its rows: "
            "it has been trained further, or is another one",
            stacklevel=2,
        )

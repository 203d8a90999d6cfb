"""Optimisers that read, change and write back the rows of an `Embedding` that have a gradient."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from featcache import errors
from featcache._features import Feature, KvFeature, MemoryFeature, native_feature
from featcache.torch._checkpoints import restore_rows, saved_rows
from featcache.torch._embedding import Embedding
from featcache.torch._parents import untrained
from featcache.torch._tensors import torch_dtype


def _require_not_negative(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < math.inf:
            raise errors.ValueError(f"{name} is {value}, but must be finite and not negative")


class _RowOptimizer(torch.optim.Optimizer):
    #: A GradScaler then calls `step` even after an overflow, whose gradients must be dropped. During that call it sets
    #: `found_inf`, and `grad_scale` unless the gradients are unscaled already.
    _step_supports_amp_scaling = True

    def __init__(self, embedding: Embedding, **settings: float) -> None:
        if not isinstance(embedding, Embedding):
            raise TypeError(f"expected a featcache.torch.Embedding, not {type(embedding).__name__}")
        _require_not_negative(**settings)
        if reason := embedding.feature._table.read_only_reason:
            raise errors.ValueError(f"cannot train the embedding: {reason}")
        super().__init__([embedding._anchor], settings)
        self._embedding = embedding
        embedding._has_optimizer = True
        untrained.discard(embedding)
        self._rows = embedding.feature
        #: What a step computes in.
        self._precision = "float64" if self._rows.dtype == "float64" else "float32"

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise errors.ValueError("this optimiser trains one embedding; give other parameters their own")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        own = ("_embedding", "_rows", "_precision", "sums")
        return super().__getstate__() | {name: value for name, value in vars(self).items() if name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._embedding._has_optimizer = True

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._embedding.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients since the last step, and drops them. It survives a crash once it has returned."""
        with torch.enable_grad():
            loss = closure() if closure else None
        if (gradients := self._embedding._gradients) and not getattr(self, "found_inf", False):
            with torch.no_grad():
                ids, grad = self._summed(gradients)
                self._update(ids, self._unscaled(grad))
            self._embedding._note_step(ids)
        self._embedding.zero_grad()
        return loss

    def _unscaled(self, grad: Tensor) -> Tensor:
        if (scale := getattr(self, "grad_scale", None)) is not None:
            return grad.div_(scale.to(grad.device))
        return self._embedding._unscaled(grad)

    def _summed(self, gradients: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The distinct ids, and the gradient of each."""
        ids, places = torch.unique(torch.cat([ids for ids, _ in gradients]), return_inverse=True)
        dtype = torch_dtype(self._precision)
        total = torch.zeros((len(ids), *self._rows.row_shape), dtype=dtype, device=ids.device)
        for part, (_, grad) in zip(places.split([len(ids) for ids, _ in gradients]), gradients, strict=True):
            total.index_add_(0, part, grad.to(dtype))
        return ids, total

    def _update(self, ids: Tensor, grad: Tensor) -> None:
        raise NotImplementedError

    def _descend(self, ids: Tensor, rows: Tensor, direction: Tensor) -> None:
        moved = rows.to(direction.dtype).add_(direction, alpha=-self.param_groups[0]["lr"])
        self._rows.update(ids, moved.to(rows.dtype))


class SparseSGD(_RowOptimizer):
    """Plain gradient descent on the rows that were used."""

    def __init__(self, embedding: Embedding, lr: float) -> None:
        super().__init__(embedding, lr=lr)

    def _update(self, ids: Tensor, grad: Tensor) -> None:
        self._descend(ids, self._rows.read(ids), grad)


class SparseAdagrad(_RowOptimizer):
    """Adagrad on the rows that were used, with a sum of squares for each element.

    The sums are in `adagrad/` in the table's folder, where the next run finds them, or in memory if the table is. Or
    give `sums`: any feature that starts as zeros, with the table's row shape, in float32 (float64 if the table is).
    """

    def __init__(
        self, embedding: Embedding, lr: float = 0.01, eps: float = 1e-10, *, sums: Feature | None = None
    ) -> None:
        super().__init__(embedding, lr=lr, eps=eps)
        self.sums = self._own_sums() if sums is None else sums
        table = self._rows
        if reason := native_feature(self.sums).table.read_only_reason:
            raise errors.ValueError(f"cannot update the sums: {reason}")
        if self.sums._table.is_same(table._table):
            raise errors.ValueError("the sums must be another table than the embedding's")
        if self.sums.codec is not None:
            raise errors.ValueError("the sums must not be quantised, as rounding would undo small additions")
        rows = self.sums.num_rows
        enough = rows is None or (table.num_rows is not None and rows >= table.num_rows)
        if not enough or (self.sums.row_shape, self.sums.dtype) != (table.row_shape, self._precision):
            raise errors.ValueError(
                f"the sums are {self.sums!r}, but must be {table.row_shape} {self._precision} for each row"
            )

    def _own_sums(self) -> Feature:
        table, shared = self._rows, self._rows._table
        if shared.folder is not None:
            if (kept := shared.companion("adagrad")) is None:
                sums = KvFeature(shared.find_folder() / "adagrad", table.row_shape, self._precision, missing="zeros")
                shared.add_companion("adagrad", sums._native)
            else:
                sums = KvFeature.__new__(KvFeature)
                Feature.__init__(sums, kept)
            return sums
        where = shared.device.replace("pinned", "cpu")
        shape = (table.num_rows or 0, *table.row_shape)
        return MemoryFeature(torch.zeros(shape, dtype=torch_dtype(self._precision), device=where))

    def _update(self, ids: Tensor, grad: Tensor) -> None:
        rows = self._rows.read_async(ids)
        sums = self.sums.read(ids).to(grad.device).addcmul_(grad, grad)
        current = rows.wait()
        # After a crash between the two writes the sums count a step that was lost, which only shortens later ones.
        self.sums.update(ids, sums)
        self._descend(ids, current, grad.div_(sums.sqrt().add_(self.param_groups[0]["eps"])))

    def state_dict(self) -> dict[str, Any]:
        """Flushes sums that are stored in a folder, and holds a copy of those that are in memory."""
        return super().state_dict() | {"sums": saved_rows(self.sums, self._embedding._witnesses)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        restore_rows(self.sums, state_dict["sums"])
        super().load_state_dict({key: value for key, value in state_dict.items() if key != "sums"})

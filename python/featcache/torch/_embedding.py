import operator
import pathlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from featcache import _native, errors
from featcache._arguments import path_text
from featcache._exchange import ArrayLike, Call
from featcache._features import Feature, Path, is_in_memory, native_feature
from featcache.torch._checkpoints import restore_rows, saved_rows
from featcache.torch._gradients import LookUp, RowGradient
from featcache.torch._parents import connect_to_torch, untrained
from featcache.torch._sharded_checkpoints import restore_shards, saved_shards, settle_pending
from featcache.torch._sharded_table import Request, ShardedTable
from featcache.torch._tensors import as_tensor, id_tensor, uncompiled

_Result = TypeVar("_Result")
_WITNESSES = 1024
#: The gradient of an embedding's anchor. It is so small that no clipping of that alone changes it.
ANCHOR_GRADIENT = 2.0**-40


class _CollectGradient(torch.autograd.Function):
    """Gives the rows as a result of `anchor`, and puts their gradient on the embedding's list."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, embedding: "Embedding", look_up: LookUp, rows: Tensor) -> Tensor:
        ctx.embedding, ctx.look_up = embedding, look_up
        ctx.mark_dirty(rows)  # Otherwise the result would be a view that may not be changed in place.
        return rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        ctx.embedding._add_gradient(ctx.look_up, grad)
        return None, None, None, None


def _padding_id(padding_idx: int | None, num_rows: int | None) -> int | None:
    """As an int64. A negative row counts from the end, as in torch."""
    if padding_idx is None:
        return None
    given = operator.index(padding_idx)
    if num_rows is None:
        return (given + 2**63) % 2**64 - 2**63
    if not -num_rows <= given < num_rows:
        raise errors.ValueError(f"padding_idx is {given}, but there are {num_rows} rows")
    return given % num_rows


class Embedding(torch.nn.Module):
    """A trainable table whose rows stay in a feature, through any tiers. The optimisers of this package update it.

    It has no parameters, so `to()` and other optimisers leave it alone, but a parent's `zero_grad` and `requires_grad_`
    reach it. Rows arrive where the feature puts its results. A table that takes no updates is frozen, and so is the row
    `padding_idx`.

    `state_dict()` holds a copy of a table in memory. Any other it flushes and, if `checkpoints` names a folder, saves
    there with its optimiser's state, for `load_state_dict` to restore.

    Over a `ShardedTable`, all ranks train one table, and `feature` is this rank's. Making the embedding, a forward
    pass, its optimiser's `step`, `state_dict` and `load_state_dict` are then collective. As under
    DistributedDataParallel, a step takes the mean of the ranks' gradients.
    """

    def __init__(
        self, feature: Feature | ShardedTable, padding_idx: int | None = None, *, checkpoints: Path | None = None
    ) -> None:
        super().__init__()
        self._shards = feature if isinstance(feature, ShardedTable) else None
        feature = feature._local if isinstance(feature, ShardedTable) else feature
        if "float" not in native_feature(feature).dtype:
            raise errors.ValueError(f"an embedding's rows must be floats, not {feature.dtype}")
        if feature.codec is not None and not feature._table.read_only_reason:
            raise errors.ValueError(
                f"a table that is quantised to {feature.codec} cannot be trained, as rounding would undo small steps; "
                "train one of floats, or open this one with read_only=True to keep it frozen"
            )
        self.feature = feature
        self.padding_idx = _padding_id(padding_idx, self._num_rows)
        self.checkpoints = None if checkpoints is None else pathlib.Path(path_text(checkpoints)).absolute()
        if self._shards is not None and self.checkpoints is not None and self._takes_updates():
            settle_pending(self._shards, self.checkpoints)
        connect_to_torch(Embedding)
        #: What an optimiser has in place of a parameter. Its gradient is a constant, or NaN if any row's is not
        #: finite. So a GradScaler finds an overflow there, and leaves there the factor by which it unscales.
        self._anchor = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=self._takes_updates())
        self._has_optimizer = False
        #: The state of its latest optimiser, which is prefetched with the rows.
        self._optimizer_state: _native.Feature | None = None
        #: Set while the batch of a `Prefetcher` is in use.
        self._prefetched: _native.UpcomingStep | None = None
        #: Some of the last step's ids, by whose rows a checkpoint knows its table.
        self._witnesses = torch.arange(min(feature.num_rows or 0, _WITNESSES), device="cpu")
        #: Since the last step.
        self._gradients: list[RowGradient] = []
        #: Of a sharded table: the steps of this rank's rows that the others have made of theirs, until they succeed.
        self._owed_steps: list[Callable[[], None]] = []

    def __getstate__(self) -> dict[str, Any]:
        gradients = [replace(part, look_up=replace(part.look_up, upcoming=None)) for part in self._gradients]
        # A pickled tensor loses its gradient, and the anchor's is the factor by which these are still to be unscaled.
        own = {"_optimizer_state": None, "_prefetched": None, "_gradients": gradients, "_mark": self._anchor.grad}
        return vars(self) | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        connect_to_torch(Embedding)
        # Older pickles lack these, have an empty anchor, and have pairs for gradients.
        later = dict.fromkeys(("padding_idx", "checkpoints", "_optimizer_state", "_prefetched", "_shards"))
        super().__setstate__(later | state | {"_has_optimizer": False, "_owed_steps": []})  # type: ignore[no-untyped-call]
        self._anchor.data = self._anchor.new_zeros((), dtype=torch.float32)
        self._anchor.grad = vars(self).pop("_mark", self._anchor.grad)
        self._gradients = [
            RowGradient(LookUp(part[0]), part[1]) if isinstance(part, tuple) else part for part in state["_gradients"]
        ]

    @property
    def _num_rows(self) -> int | None:
        return (self._shards or self.feature).num_rows

    def _checked(self, arguments: Callable[[], _Result]) -> _Result:
        """A rank that raised alone would be a call behind the others from then on."""
        return arguments() if self._shards is None else self._shards._ranks.on_all(arguments)

    def _make_owed_steps(self) -> None:
        while self._owed_steps:
            self._owed_steps[0]()
            del self._owed_steps[0]

    def _takes_updates(self) -> bool:
        return not self.feature._table.read_only_reason

    def _is_learning(self) -> bool:
        return torch.is_grad_enabled() and self._anchor.requires_grad

    @uncompiled
    def forward(self, ids: ArrayLike) -> Tensor:
        """The rows of ids of any shape."""
        given = self._checked(lambda: id_tensor(ids, self._num_rows))
        return self._look_up(given.reshape(-1)).view((*given.shape, *self.feature.row_shape))

    def _look_up(self, ids: Tensor) -> Tensor:
        upcoming = None

        def local_rows(local_ids: Tensor) -> Tensor:
            nonlocal upcoming
            upcoming = self._arrived(local_ids)
            if self._is_learning() and self.feature._native.writes_back and self.feature.device.startswith("cuda"):
                # It does not wait, so a bad id is left to the step to report.
                return as_tensor(self.feature.read_async(local_ids).on())
            return as_tensor(self.feature.read(local_ids))

        rows = local_rows(ids) if self._shards is None else self._shards._read(ids, local_rows)
        return self._trainable(ids, rows, upcoming)

    def _prefetch(self, ids: Tensor) -> _native.UpcomingStep:
        if (shards := self._shards) is None:
            return self._prefetch_local(ids)
        asked = Request(shards, lambda: shards._host_ids(ids)).asked
        return shards._ranks.on_all(lambda: self._prefetch_local(asked))

    def _prefetch_local(self, ids: Tensor) -> _native.UpcomingStep:
        call = Call(None, ids)
        state = self._optimizer_state if self._is_learning() else None
        return _native.UpcomingStep.create(native_feature(self.feature), state, call.array(ids), call.stream)

    def _arrived(self, ids: Tensor) -> _native.UpcomingStep | None:
        """Waits for the prefetched rows. Without a `Prefetcher` it starts on them now if a step is to follow, which
        would otherwise read them from the disk again."""
        upcoming = self._prefetched
        if upcoming is None and self._is_learning() and _native.UpcomingStep.helps(self.feature._native):
            upcoming = self._prefetch_local(ids)
        if upcoming is not None:
            upcoming.wait_for_rows()
        return upcoming

    def _trainable(self, ids: Tensor, rows: Tensor, upcoming: _native.UpcomingStep | None = None) -> Tensor:
        if not self._is_learning():
            return rows
        return self._collecting(LookUp(ids.to(rows.device, torch.int64, copy=True), upcoming=upcoming), rows)

    def _collecting(self, look_up: LookUp, result: Tensor) -> Tensor:
        if self._anchor.device != result.device:
            self._anchor.data = torch.empty((), dtype=torch.float32, device=result.device)
        return _CollectGradient.apply(self._anchor, self, look_up, result)  # type: ignore[no-any-return]

    def _add_gradient(self, look_up: LookUp, grad: Tensor) -> None:
        if self.padding_idx is not None and look_up.offsets is None:
            kept = look_up.ids != self.padding_idx
            look_up, values = LookUp(look_up.ids[kept], upcoming=look_up.upcoming), grad[kept]
        else:
            values = grad.clone(memory_format=torch.contiguous_format)
        self._gradients.append(RowGradient(look_up, values))
        zero_or_nan = values.sum(dtype=torch.promote_types(grad.dtype, torch.float32)).mul_(0).float()
        self._anchor.grad = zero_or_nan + (ANCHOR_GRADIENT if self._anchor.grad is None else self._anchor.grad)
        if not self._has_optimizer:
            untrained.add(self)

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
        if not is_in_memory(self.feature) and len(ids) > 0:
            self._witnesses = ids[:: len(ids) // _WITNESSES + 1].clone()

    def _saved(self, feature: Feature, checkpoints: pathlib.Path | None) -> Tensor:
        """The feature is its own, or its optimiser's state."""
        if self._shards is None:
            return saved_rows(feature, self._witnesses, checkpoints)
        self._shards._ranks.on_all(self._make_owed_steps)
        return saved_shards(self._shards, feature, checkpoints)

    def _restore(self, feature: Feature, saved: Tensor) -> Tensor | None:
        """As `restore_rows`."""
        if self._shards is None:
            return restore_rows(feature, saved, self.checkpoints)
        restore_shards(self._shards, feature, saved, self.checkpoints)
        if saved.is_floating_point() or self.checkpoints is not None:
            self._owed_steps.clear()
        return None

    def get_extra_state(self) -> Tensor:
        return self._saved(self.feature, self.checkpoints)

    def set_extra_state(self, state: Tensor) -> None:
        if (witnesses := self._restore(self.feature, state)) is not None:
            self._witnesses = witnesses

    def extra_repr(self) -> str:
        return repr(self._shards or self.feature) + (
            "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        )

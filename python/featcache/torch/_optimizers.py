"""Optimisers for the rows of an `Embedding` that have a gradient. The engine adds those up and changes the rows."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from featcache import _exit, _native, errors
from featcache._arguments import capacity_text
from featcache._caches import feature_around
from featcache._exchange import Call
from featcache._features import Feature, is_in_memory, native_feature
from featcache._loans import note_write
from featcache.torch._embedding import ANCHOR_GRADIENT, Embedding
from featcache.torch._gradients import LookUp, RowGradient, joined
from featcache.torch._parents import untrained
from featcache.torch._sharded_table import Request, ShardedTable
from featcache.torch._tensors import torch_dtype

Embeddings = Embedding | Iterable[Embedding]


def _step_options(group: dict[str, Any]) -> _native.StepOptions:
    """Each optimiser has only its own settings, and older checkpoints have no weight decay."""
    settings = group["lr"], group.get("eps", 0), *group.get("betas", (0, 0)), group.get("weight_decay", 0)
    return _native.StepOptions(*map(float, settings))


class _Table:
    """One embedding under an optimiser, and its state."""

    def __init__(
        self, embedding: Embedding, kind: _native.Optimizer, state_cache: int | str | None, own_state: Feature | None
    ) -> None:
        self.embedding = embedding
        self._native = _native.TrainedTable.create(
            native_feature(embedding.feature),
            kind,
            None if state_cache is None else capacity_text(state_cache),
            None if own_state is None else native_feature(own_state),
        )
        self._kind = kind
        #: Whether the state lies in the table's folder, and so is in the table's own checkpoints.
        self._state_follows_table = own_state is None and not is_in_memory(embedding.feature)
        made = self._native.state
        self.state = own_state or (None if made is None else feature_around(made))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Table, (self.embedding, self._kind, None, self.state), {"steps": self._native.num_steps()}

    def __setstate__(self, state: dict[str, int]) -> None:
        self._native.set_num_steps(state["steps"])

    def adopt_embedding(self) -> None:
        self.embedding._has_optimizer = True
        self.embedding._optimizer_state = self._native.state
        untrained.discard(self.embedding)

    def step(self, options: _native.StepOptions, grad_scale: Tensor | None) -> None:
        if self.embedding._shards is not None:
            self._step_on_owners(self.embedding._shards, options, grad_scale)
        elif self.embedding._gradients:
            self._apply(self._gradient(grad_scale), options)
            self.embedding.zero_grad()

    def _gradient(self, grad_scale: Tensor | None) -> RowGradient:
        """All of the embedding's as one, once their rows and state have been fetched."""
        parts = self.embedding._gradients
        for part in parts:
            if part.look_up.upcoming is not None:
                part.look_up.upcoming.wait()
        gradient = joined(parts)
        return RowGradient(gradient.look_up, self._unscaled(gradient.values, grad_scale))

    def _step_on_owners(self, shards: ShardedTable, options: _native.StepOptions, grad_scale: Tensor | None) -> None:
        """A rank without gradients takes part too. If an owner fails, the others have made their step, so it keeps what
        it was sent until its next step or checkpoint."""
        ranks, parts = shards._ranks, self.embedding._gradients[:]  # They keep the rows cached until the end.
        if any(ranks.share(bool(parts))):
            nothing = torch.empty((0, *shards.row_shape), dtype=torch_dtype(shards.dtype), device="cpu")
            no_ids = LookUp(nothing.new_empty(0, dtype=torch.int64))
            own = ranks.on_all(lambda: self._gradient(grad_scale) if parts else RowGradient(no_ids, nothing))
            request = Request(shards, lambda: shards._host_ids(own.look_up.ids))
            values = request.send_gradient(own.values).div_(shards.world_size).to(shards.device)
            received = RowGradient(LookUp(request.asked.to(shards.device, torch.int64)), values)
            self.embedding._owed_steps.append(partial(self._apply, received, options))
            self.embedding.zero_grad()
        ranks.on_all(self.embedding._make_owed_steps)

    def _apply(self, gradient: RowGradient, options: _native.StepOptions) -> None:
        look_up, values = gradient.look_up, gradient.values
        feature = self.embedding.feature
        _exit.prepare_for_updates()
        for written in filter(None, (feature, self.state)):
            native_feature(written)  # It checks that a borrowed tensor's memory has not moved.
            note_write(written._loans)
        for used in (look_up.ids, look_up.offsets, look_up.weights, values):
            if used is not None and used.is_cuda:  # The backward pass may have made it on another stream.
                used.record_stream(torch.cuda.current_stream(used.device))
        call = Call(None, values, device=feature.device)
        offsets = None if look_up.offsets is None else call.array(look_up.offsets)
        weights = call.maybe_values(look_up.weights)
        self._native.step(call.array(look_up.ids), call.array(values), offsets, weights, options, call.stream)
        self.embedding._note_step(look_up.ids)

    def _unscaled(self, values: Tensor, grad_scale: Tensor | None) -> Tensor:
        """Divided by the scale, or else multiplied by whatever the anchor's gradient has been."""
        if grad_scale is not None:
            factor = grad_scale.to(values.device).double().reciprocal()
        elif (marked := self.embedding._anchor.grad) is not None:
            factor = (marked / ANCHOR_GRADIENT).nan_to_num(1.0)
        else:
            return values
        if not factor.is_cuda and factor == 1:  # On a device, looking would be a wait.
            return values
        return values.to(torch.promote_types(values.dtype, torch.float32)) * factor.reshape(())

    def saved_state(self) -> Tensor:
        assert self.state is not None
        checkpoints = None if self._state_follows_table else self.embedding.checkpoints
        return self.embedding._saved(self.state, checkpoints)

    def restore_state(self, saved: Tensor, steps: int) -> None:
        assert self.state is not None
        if not (self._state_follows_table and self.embedding.checkpoints) or saved.is_floating_point():
            self.embedding._restore(self.state, saved)
        if is_in_memory(self.state):
            self._native.set_num_steps(steps)


class _RowOptimizer(torch.optim.Optimizer):
    #: A GradScaler then calls `step` even after an overflow, whose gradients must be dropped. During that call it sets
    #: `found_inf`, and `grad_scale` unless the gradients are unscaled already.
    _step_supports_amp_scaling = True
    _kind: ClassVar[_native.Optimizer]
    #: What a `state_dict` calls the first table's state. The others have their number after it.
    _state_name: ClassVar[str] = "sums"

    def __init__(
        self,
        embeddings: Embeddings,
        settings: dict[str, Any],
        state_cache: int | str | None = None,
        own_state: Feature | None = None,
    ) -> None:
        several = list(embeddings) if isinstance(embeddings, Iterable) else [embeddings]
        for embedding in several:
            if not isinstance(embedding, Embedding):
                raise TypeError(f"expected a featcache.torch.Embedding, not {type(embedding).__name__}")
        if not several or (own_state is not None and len(several) > 1):
            raise errors.ValueError(f"there are {len(several)} embeddings; give one or, without `sums`, several")
        for name, value in settings.items():
            if name != "betas" and not 0 <= value < math.inf:
                raise errors.ValueError(f"{name} is {value}, but must be finite and not negative")
        for number, embedding in enumerate(several):
            if any(embedding.feature._table.is_same(other.feature._table) for other in several[:number]):
                raise errors.ValueError("two of the embeddings have the same table; use one embedding for both")
        self._tables = [_Table(embedding, self._kind, state_cache, own_state) for embedding in several]
        super().__init__([{"params": [embedding._anchor]} for embedding in several], settings)
        for table in self._tables:
            table.adopt_embedding()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) == len(self._tables):
            raise errors.ValueError("each group is one embedding; give other parameters an optimiser of their own")
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tables": self._tables}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_embedding" in state:  # An older pickle.
            state = {"_tables": [_Table(state["_embedding"], self._kind, None, state.get("sums"))]} | {
                name: state[name] for name in ("defaults", "state", "param_groups")
            }
        super().__setstate__(state)
        for table in self._tables:
            table.adopt_embedding()

    def zero_grad(self, set_to_none: bool = True) -> None:
        for table in self._tables:
            table.embedding.zero_grad()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the gradients since the last step, and drops them. A table whose step fails keeps its gradients.

        Without write-back the step survives a crash once it has returned.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        try:
            if not self._has_overflowed():
                for table, group in zip(self._tables, self.param_groups, strict=True):
                    table.step(_step_options(group), getattr(self, "grad_scale", None))
        except BaseException:
            # A GradScaler removes these only after a step that returns, and would multiply the next scale by this one.
            for name in ("grad_scale", "found_inf"):
                vars(self).pop(name, None)
            raise
        self.zero_grad()
        return loss

    def _has_overflowed(self) -> bool:
        """As a GradScaler says, on any of the ranks that share a table."""
        found = bool(getattr(self, "found_inf", False))
        for table in self._tables:
            if (shards := table.embedding._shards) is not None and hasattr(self, "found_inf"):
                scale = getattr(self, "grad_scale", None)
                overflows, scales = zip(*shards._ranks.share([found, scale and float(scale)]), strict=True)
                if len(set(scales)) > 1:
                    raise errors.ValueError(
                        f"the ranks' scalers have the scales {scales}, so DDP would mix gradients that do not match; "
                        "use torch's ShardedGradScaler, and call its unscale_ before each step"
                    )
                found = any(overflows)
        return found

    def _tables_by_key(self) -> dict[str, _Table]:
        return {
            f"{self._state_name}{n or ''}": table for n, table in enumerate(self._tables) if table.state is not None
        }

    def state_dict(self) -> dict[str, Any]:
        """Flushes state that is stored in a folder, and holds a copy of any that is in memory."""
        saved = super().state_dict() | {key: table.saved_state() for key, table in self._tables_by_key().items()}
        if self._kind == _native.Optimizer.adam:
            saved["steps"] = [table._native.num_steps() for table in self._tables]
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        tables = self._tables_by_key()
        saved = {key for key in state_dict if key.rstrip("0123456789") in ("sums", "moments")}
        if saved != set(tables) or len(state_dict["param_groups"]) != len(self._tables):
            raise errors.ValueError("the checkpoint is of another kind of optimiser, or of another number of tables")
        for (key, table), steps in zip(tables.items(), state_dict.get("steps", [0] * len(tables)), strict=True):
            table.restore_state(state_dict[key], steps)
        super().load_state_dict({key: value for key, value in state_dict.items() if key not in (*saved, "steps")})


class SparseSGD(_RowOptimizer):
    """Plain gradient descent on the rows that were used.

    Like the other optimisers it takes one embedding or several, and has a group of settings for each. `weight_decay`
    adds that much of a row to its gradient, at the steps that use it.
    """

    _kind = _native.Optimizer.sgd

    def __init__(self, embedding: Embeddings, lr: float, *, weight_decay: float = 0) -> None:
        super().__init__(embedding, {"lr": lr, "weight_decay": weight_decay})


class SparseAdagrad(_RowOptimizer):
    """Adagrad on the rows that were used, with a sum of squares for each element.

    The sums are in `adagrad/` in the table's folder, where the next run finds them, or in memory if the table is.
    `state_cache` is the capacity of a cache for them; with write-back it has as many rows as the table's by default. Or
    give `sums`: any feature that starts as zeros, with the table's row shape, in float32 (float64 if the table is).
    """

    _kind = _native.Optimizer.adagrad

    def __init__(
        self,
        embedding: Embeddings,
        lr: float = 0.01,
        eps: float = 1e-10,
        *,
        weight_decay: float = 0,
        state_cache: int | str | None = None,
        sums: Feature | None = None,
    ) -> None:
        super().__init__(embedding, {"lr": lr, "eps": eps, "weight_decay": weight_decay}, state_cache, sums)

    @property
    def sums(self) -> Feature:
        """Those of the first embedding."""
        assert self._tables[0].state is not None
        return self._tables[0].state

    @sums.setter
    def sums(self, sums: Feature) -> None:
        self._tables[0] = _Table(self._tables[0].embedding, self._kind, None, sums)
        self._tables[0].adopt_embedding()


class RowWiseAdagrad(_RowOptimizer):
    """Adagrad with one sum for each row, of the mean of its squares, as FBGEMM's. It lies in `rowwise-adagrad/`."""

    _kind = _native.Optimizer.row_wise_adagrad

    def __init__(
        self,
        embedding: Embeddings,
        lr: float = 0.01,
        eps: float = 1e-8,
        *,
        weight_decay: float = 0,
        state_cache: int | str | None = None,
    ) -> None:
        super().__init__(embedding, {"lr": lr, "eps": eps, "weight_decay": weight_decay}, state_cache)


class SparseAdam(_RowOptimizer):
    """As torch's `SparseAdam`: only the moments of the rows that were used change. They lie in `adam/`."""

    _kind = _native.Optimizer.adam
    _state_name = "moments"

    def __init__(
        self,
        embedding: Embeddings,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float = 0,
        state_cache: int | str | None = None,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise errors.ValueError(f"betas are {betas}, but must be two numbers that are at least 0 and below 1")
        settings = {"lr": lr, "betas": tuple(betas), "eps": eps, "weight_decay": weight_decay}
        super().__init__(embedding, settings, state_cache)

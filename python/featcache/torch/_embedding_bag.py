import torch
from torch import Tensor

from featcache import _native, errors
from featcache._exchange import ArrayLike, Call
from featcache._features import Feature, Path, native_feature
from featcache.torch._embedding import Embedding
from featcache.torch._gradients import LookUp
from featcache.torch._sharded_table import ShardedTable
from featcache.torch._tensors import as_tensor, id_tensor, uncompiled


class EmbeddingBag(Embedding):
    """An `Embedding` that gives the "sum", "mean" or "max" of bags of rows, with the arguments of torch's own.

    Sums and means are taken where the rows lie, unless their weights are trained too or the table is sharded. Ids that
    equal `padding_idx` are left out of their bags.
    """

    def __init__(
        self,
        feature: Feature | ShardedTable,
        mode: str = "mean",
        padding_idx: int | None = None,
        *,
        include_last_offset: bool = False,
        checkpoints: Path | None = None,
    ) -> None:
        super().__init__(feature, padding_idx, checkpoints=checkpoints)
        if mode not in ("sum", "mean", "max"):
            raise errors.ValueError(f'mode must be "sum", "mean" or "max", not {mode!r}')
        self.mode = mode
        self.include_last_offset = include_last_offset

    @uncompiled
    def forward(
        self, ids: ArrayLike, offsets: ArrayLike | None = None, per_sample_weights: ArrayLike | None = None
    ) -> Tensor:
        """A row for each bag: for each row of ids in two dimensions, or from each offset into ids in one."""
        flat, ends, weights = self._checked(lambda: self._flat_bags(ids, offsets, per_sample_weights))
        if self.padding_idx is not None:
            kept = flat.long() != self.padding_idx
            kept_before = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
            flat, ends = flat[kept], kept_before[ends.to(flat.device)].cpu()
            weights = None if weights is None else weights[kept.to(weights.device)]
        trains_weights = weights is not None and weights.requires_grad and torch.is_grad_enabled()
        if self.mode == "max" or trains_weights or self._shards is not None:
            return self._pool_copies(flat, ends, weights)
        return self._pool_in_place(flat, ends, None if weights is None else weights.detach())

    def _flat_bags(
        self, ids: ArrayLike, offsets: ArrayLike | None, weights: ArrayLike | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        given = id_tensor(ids, self._num_rows)
        ends = self._all_offsets(given, offsets)
        return given.reshape(-1), ends, None if weights is None else self._flat_weights(as_tensor(weights), given)

    def _all_offsets(self, ids: Tensor, offsets: ArrayLike | None) -> Tensor:
        """As int64 on the host, with the end of the last bag."""
        if ids.ndim == 2 and offsets is None:
            return torch.arange(len(ids) + 1, device="cpu") * ids.shape[1]
        starts = None if offsets is None else id_tensor(offsets)
        if ids.ndim != 1 or starts is None or starts.ndim != 1:
            raise errors.ValueError(
                f"the ids are {tuple(ids.shape)}, but must have one dimension and offsets of one, or two and no offsets"
            )
        ends = starts.to("cpu", torch.int64, copy=True)
        if not self.include_last_offset:
            ends = torch.nn.functional.pad(ends, (0, 1), value=len(ids))
        if len(ends) == 0 or ends[0] != 0 or ends[-1] != len(ids) or (ends.diff() < 0).any():
            last = "to" if self.include_last_offset else "and not pass"
            raise errors.ValueError(f"the offsets must ascend from 0 {last} the number of ids, {len(ids)}")
        return ends

    def _flat_weights(self, weights: Tensor, ids: Tensor) -> Tensor:
        if self.mode != "sum":
            raise errors.ValueError(f'per_sample_weights need mode="sum", not "{self.mode}"')
        if weights.shape != ids.shape or not weights.is_floating_point():
            raise errors.ValueError(
                f"per_sample_weights are {tuple(weights.shape)} {weights.dtype}, but must be floats of the ids' shape, "
                f"{tuple(ids.shape)}"
            )
        return weights.reshape(-1)

    def _pool_in_place(self, ids: Tensor, ends: Tensor, weights: Tensor | None) -> Tensor:
        upcoming = self._arrived(ids)
        call = Call(None, ids, weights, device=self.feature.device)
        pooled: Tensor = call.result(
            _native.embedding_bag(
                native_feature(self.feature),
                call.array(ids),
                call.array(ends),
                _native.Reduce[self.mode],
                call.maybe_values(weights),
                call.stream,
            )
        )
        if not self._is_learning():
            return pooled
        if self.mode == "mean":
            sizes = ends.diff()
            shares = sizes.to(torch.promote_types(pooled.dtype, torch.float32)).reciprocal_()
            weights = shares.repeat_interleave(sizes, output_size=len(ids))
        own_weights = None if weights is None else weights.to(pooled.device, copy=True)
        return self._collecting(
            LookUp(ids.to(pooled.device, torch.int64, copy=True), ends, own_weights, upcoming), pooled
        )

    def _pool_copies(self, ids: Tensor, ends: Tensor, weights: Tensor | None) -> Tensor:
        """For a backward pass that needs the rows, and for rows that lie on other ranks."""
        rows = self._look_up(ids)
        pooled = torch.nn.functional.embedding_bag(
            torch.arange(len(ids), device=rows.device),
            rows.unsqueeze(-1).flatten(1),
            ends.to(rows.device),
            mode=self.mode,
            per_sample_weights=None if weights is None else weights.to(rows),
            include_last_offset=True,
        )
        return pooled.view(len(pooled), *self.feature.row_shape)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

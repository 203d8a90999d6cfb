"""The gradients that an embedding collects between two steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from featcache import _native


@dataclass(frozen=True)
class LookUp:
    """The rows that one forward pass has used. Its tensors are copies, as the caller may reuse its own."""

    #: int64, where the rows were delivered.
    ids: Tensor
    #: If the rows were summed in bags: where each starts and the last one ends, and any weight for each id.
    offsets: Tensor | None = None
    weights: Tensor | None = None
    #: Keeps the rows and their optimiser state cached until the step.
    upcoming: _native.UpcomingStep | None = None


@dataclass(frozen=True)
class RowGradient:
    look_up: LookUp
    #: A row for each id, or for each bag.
    values: Tensor


def joined(parts: list[RowGradient]) -> RowGradient:
    """One gradient that adds up to the same as all of them."""
    if len(parts) == 1:
        return parts[0]
    look_ups = [part.look_up for part in parts]
    ids = torch.cat([look_up.ids for look_up in look_ups])
    offsets = weights = None
    if any(look_up.offsets is not None for look_up in look_ups):
        starts, first = [], 0
        for look_up in look_ups:
            own = torch.arange(len(look_up.ids), device="cpu") if look_up.offsets is None else look_up.offsets[:-1]
            starts.append(own.to(ids.device) + first)
            first += len(look_up.ids)
        offsets = torch.cat([*starts, ids.new_full((1,), first)])
    if any(look_up.weights is not None for look_up in look_ups):
        weights = torch.cat(
            [torch.ones_like(one.ids, dtype=torch.float32) if one.weights is None else one.weights for one in look_ups]
        )
    return RowGradient(LookUp(ids, offsets, weights), torch.cat([part.values for part in parts]))

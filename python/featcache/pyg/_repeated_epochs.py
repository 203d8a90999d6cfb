"""The batches of a PyG loader whose epochs are packed: fixed once, and sampled in the same way whenever they come."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, SequentialSampler

from featcache import errors
from featcache.torch._tensors import draw_seed, seed_source

_WORKER_OPTIONS = "num_workers timeout worker_init_fn multiprocessing_context prefetch_factor persistent_workers"


@dataclass(frozen=True)
class Epoch:
    """What PyG's own iterator has: samples, and the function that makes a batch of each."""

    iterator: Any
    transform_fn: Callable[[Any], Any]


class _BatchOrder:
    """The numbers of the current epoch's batches."""

    def __init__(self) -> None:
        self.numbers: list[int] = []

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


class RepeatedEpochs:
    """Only the order of their batches follows torch's own generator, so that a later run finds its pack."""

    def __init__(self, loader: Any, distinct_epochs: int) -> None:
        if operator.index(distinct_epochs) < 1:
            raise errors.ValueError(f"distinct_epochs is {distinct_epochs}, but must be at least 1")
        if loader.batch_sampler is None:
            raise errors.ValueError("packed epochs need a batch_size")
        self._loader = loader
        self._seed = 0 if loader.generator is None else loader.generator.initial_seed()
        self._shuffles = loader.batch_size is None or not isinstance(loader.sampler, SequentialSampler)
        #: The positions of each batch's seeds, through all distinct epochs, and for each epoch its batches.
        self.batches: list[Tensor] = []
        self._epochs: list[range] = []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            for epoch in range(distinct_epochs):
                if hasattr(loader.sampler, "set_epoch"):
                    loader.sampler.set_epoch(epoch)
                first = len(self.batches)
                self.batches += [torch.as_tensor(positions, device="cpu") for positions in loader.batch_sampler]
                self._epochs.append(range(first, len(self.batches)))
        self._order = _BatchOrder()
        self._samples: DataLoader[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker only samples."""
        return vars(self) | {"_samples": None}

    def sample(self, batch: int) -> Any:
        token = seed_source.set(torch.Generator().manual_seed((self._seed + batch) % 2**63))
        try:
            return self._loader.collate_fn(self.batches[batch])
        finally:
            seed_source.reset(token)

    def epoch(self, number: int) -> Epoch:
        numbers = self._epochs[number % len(self._epochs)]
        self._order.numbers = list(numbers)
        if self._shuffles:
            order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(draw_seed()), device="cpu")
            self._order.numbers = [numbers[position] for position in order.tolist()]
        if self._samples is None:
            options = {name: getattr(self._loader, name) for name in _WORKER_OPTIONS.split()}
            every_batch: Any = range(len(self.batches))
            sample: Any = self.sample  # Without a batch size, it is given one number and not a list.
            self._samples = DataLoader(every_batch, None, sampler=self._order, collate_fn=sample, **options)
        return Epoch(iter(self._samples), self._loader.filter_fn)

"""`state_dict` for PyG's loaders.

An epoch's order and samples follow from torch's generator at two moments: when the iteration starts, and when its first
batch is taken. So a state holds the generator's at those. A resumed loader goes on from there with a stream of its own,
as the program has probably seeded torch's as it did for the first epoch.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

import torch
from torch import Tensor

from featcache._position import CountedEpoch, Position, RestartableEpoch, TrainersEpoch
from featcache.torch._tensors import draw_seed

#: The states of torch's generator, and of the loader's if it has one.
_Moment: TypeAlias = list[Tensor]


class Progress:
    def __init__(self) -> None:
        self.position, self.trainers_epoch = Position(), TrainersEpoch()
        #: Those of the current epoch, and those of the state that was loaded.
        self._moments: list[_Moment] = []
        self._loaded: list[_Moment] = []
        #: Set once the loader is resumed.
        self._own_stream: Tensor | None = None

    def _now(self, generator: torch.Generator | None) -> _Moment:
        stream = torch.get_rng_state() if self._own_stream is None else self._own_stream
        return [stream] if generator is None else [stream, generator.get_state()]

    def follow_trainer(self, generator: torch.Generator | None) -> bool:
        """Whether the trainer has named an epoch after the one that is starting. That is then the next to start."""
        told = self.trainers_epoch.take()
        if told is None or told <= self.position.epoch or self.position.is_loaded:
            return False
        # Without a state, the epoch cannot be the one that would have come. But it need not be the first again.
        self.position, seed = Position(told), draw_seed() ^ told
        self._own_stream = torch.Generator().manual_seed(seed).get_state()
        if generator is not None:
            generator.manual_seed(generator.initial_seed() ^ seed)
        return True

    def start_epoch(self) -> None:
        if self.position.batch == 0:  # An iteration that was never used is no epoch.
            self.position.is_started = False
        self.position = self.position.for_new_iteration()
        self._moments = []

    def note_moment(self, generator: torch.Generator | None) -> None:
        """At each of the two. It goes back to that of a state that was loaded."""
        if self.position.is_loaded and len(self._moments) < len(self._loaded):
            self._own_stream, *of_loader = (state.cpu() for state in self._loaded[len(self._moments)])
            if generator is not None and of_loader:
                generator.set_state(of_loader[0])
        self._moments.append(self._now(generator))

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Around anything of the loader's that may use torch's generator."""
        if self._own_stream is None:
            yield
            return
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._own_stream)
            yield
            self._own_stream = torch.get_rng_state()

    def state(self, batches: int, generator: torch.Generator | None) -> dict[str, Any]:
        state = self.position.state(batches)
        is_under_way = self.position.is_started and state["epoch"] == self.position.epoch
        moments = self._loaded if self.position.is_loaded else self._moments if is_under_way else [self._now(generator)]
        return state | {"generators": list(moments)}

    def load(self, state: Mapping[str, Any], batches: int) -> None:
        self.position, self._loaded = Position.from_state(state, batches), state["generators"]


class SizedEpoch(RestartableEpoch[Any]):
    """PyG's iterators have a length."""

    def __init__(self, start: Callable[[], Iterator[Any]], has_moved: Callable[[], bool], loader: Sized) -> None:
        super().__init__(start, has_moved)
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)


class ResumableEpoch(Iterator[Any]):
    """An iterator of PyG's, from the progress's position on. Its `skip`, if any, passes a batch unread."""

    def __init__(self, batches: Any, progress: Progress, generator: torch.Generator | None) -> None:
        self._batches, self._generator = batches, generator
        self._counted = CountedEpoch(batches, progress.position)
        self._progress, self._is_started = progress, False
        self._skipped = progress.position.batch

    def __next__(self) -> Any:
        if not self._is_started:
            self._is_started = True
            self._progress.note_moment(self._generator)
        with self._progress.drawing():
            while self._skipped > 0:
                self._skipped -= 1
                getattr(self._batches, "skip", self._batches.__next__)()
            return next(self._counted)

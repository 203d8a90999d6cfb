"""How far a loader has come, which is what its `state_dict` saves."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from featcache import errors

_STATE_VERSION = 1
_Batch = TypeVar("_Batch")


@dataclass
class Position:
    """Of the next batch. Both numbers count from 0."""

    epoch: int = 0
    batch: int = 0
    #: An iteration has started here, so the next one is the next epoch.
    is_started: bool = False
    #: It comes from a checkpoint, and no batch has been taken since. Trainers may start several iterations before they
    #: use one, and each of those starts here.
    is_loaded: bool = False

    def for_new_iteration(self) -> "Position":
        """Another object, so that an abandoned iteration counts for nothing."""
        if self.is_started and not self.is_loaded:
            return Position(self.epoch + 1, 0, is_started=True)
        return Position(self.epoch, self.batch, is_started=True, is_loaded=self.is_loaded)

    def state(self, batches: int) -> dict[str, Any]:
        epoch, batch = (self.epoch + 1, 0) if self.is_started and self.batch >= batches else (self.epoch, self.batch)
        return {"version": _STATE_VERSION, "epoch": epoch, "batch": batch, "batches": batches}

    @staticmethod
    def from_state(state: Mapping[str, Any], batches: int) -> "Position":
        if state.get("version") != _STATE_VERSION:
            raise errors.ValueError(
                f"the state is of version {state.get('version')}; it is no loader's, or needs a newer featcache"
            )
        if state["batch"] > 0 and state["batches"] != batches:
            raise errors.ValueError(
                f"the state is within an epoch of {state['batches']} batches, but this loader's have {batches}"
            )
        return Position(state["epoch"], state["batch"], is_loaded=True)


class TrainersEpoch:
    """Stands where Lightning looks for a loader's `sampler`, to be told the number of each epoch.

    Lightning gives a loader its state back only within an epoch. After a checkpoint at an epoch's end, the number is
    all that the loader learns.
    """

    def __init__(self) -> None:
        self._number: int | None = None

    def set_epoch(self, epoch: int) -> None:
        self._number = epoch

    def take(self) -> int | None:
        number, self._number = self._number, None
        return number


class RestartableEpoch(Iterator[_Batch], Generic[_Batch]):
    """An iteration that starts anew at its first batch if it `has_moved`, as a trainer may name its epoch that late."""

    def __init__(self, start: Callable[[], Iterator[_Batch]], has_moved: Callable[[], bool]) -> None:
        self._batches = start()
        self._unused: tuple[Callable[[], Iterator[_Batch]], Callable[[], bool]] | None = start, has_moved

    def __next__(self) -> _Batch:
        if self._unused is not None:
            (start, has_moved), self._unused = self._unused, None
            if has_moved():
                self._batches = start()
        return next(self._batches)


class CountedEpoch(Iterator[_Batch], Generic[_Batch]):
    """Moves a position on with each batch. Unlike a generator, it keeps no batch alive, and goes on after a failure."""

    def __init__(self, batches: Iterator[_Batch], position: Position) -> None:
        self._batches, self._position = batches, position

    def __next__(self) -> _Batch:
        is_used_up = False
        try:
            batch = next(self._batches)
            is_used_up = True
        except Exception as error:
            is_used_up = not isinstance(error, StopIteration)
            raise
        finally:
            if is_used_up:
                self._position.batch += 1
                self._position.is_loaded = False
        return batch

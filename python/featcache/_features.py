"""What every tier offers, and the tiers that hold a whole table.

Saved pickles name these classes by this module, so they must stay importable from here.
"""

import operator
import os
import pathlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from featcache import _exit, _native, errors
from featcache._arguments import (
    DTypeLike,
    StreamLike,
    choice,
    dtype_name,
    path_list,
    path_text,
    random_seed,
    raw_dtype_name,
    shape_list,
    stream_handle,
)
from featcache._array import Array, is_cuda
from featcache._exchange import ArrayLike, Call, Held, asarray
from featcache._indexing import rows_at
from featcache._loans import Loans, note_write, require_standing
from featcache._stats import Stats, stats_from

Path: TypeAlias = str | os.PathLike[str]
_Result = TypeVar("_Result")
_Self = TypeVar("_Self", bound="Feature")


class RowLease(Held[_native.RowLease]):
    """The addresses of rows, which stay unchanged until the lease is dropped. Kernels take it in place of an array."""

    def _find_sizes(self) -> tuple[int, ...]:
        self._dtype = self._native.dtype
        return self._native.num_rows, *self._native.row_shape

    @property
    def num_rows(self) -> int:
        return self._sizes[0]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self._sizes[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._sizes

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def codec(self) -> str | None:
        """If it is "int8", "int4" or "float8", `addresses` point at quantised rows and not at elements of `dtype`."""
        return self._native.codec

    def addresses(self, *, stream: StreamLike = None) -> int:
        """For a kernel of your own: a pointer to one pointer per row. Call `record` once that kernel is queued."""
        return self._on(stream_handle(stream)).addresses

    def record(self, stream: StreamLike = None) -> None:
        """Keeps the rows valid for the work that is queued on the stream, even if the lease is dropped first."""
        self._native.record(stream_handle(stream))

    def gather(self, *, stream: StreamLike = None) -> ArrayLike:
        """A packed and decoded copy of the rows."""
        return self._gather_first(len(self), stream)

    def _gather_first(self, count: int, stream: StreamLike = None) -> ArrayLike:
        call = Call(stream, self)
        return call.result(self._on(call.stream).gather(count, call.stream))

    def __len__(self) -> int:
        return self._sizes[0]

    def __repr__(self) -> str:
        return f"featcache.RowLease(shape={self.shape}, dtype={self.dtype}, device={self.device})"


class Future(Generic[_Result]):
    """The result of an asynchronous call. It may be asked any number of times, and dropped at any moment."""

    def __init__(self, native: Any, call: Call, finish: Callable[[Call, Any], _Result]) -> None:
        self._native = native
        self._kind = call.kind
        self._device = call.device
        self._finish = finish

    def ready(self) -> bool:
        """Whether `wait` would return at once."""
        return bool(self._native.ready())

    def wait(self) -> _Result:
        """Blocks until the result is complete, then returns it or raises the call's error."""
        return self._finish(self._call(None), self._native.wait())

    def on(self, stream: StreamLike = None) -> _Result:
        """The result, without waiting for the device. A bad id in device memory gives zeros; only `wait` reports it."""
        call = self._call(stream)
        return self._finish(call, self._native.on(call.stream))

    def _call(self, stream: StreamLike) -> Call:
        return Call(stream, kind=self._kind, device=self._device)


def _lease(call: Call, native: _native.RowLease) -> RowLease:
    return RowLease(native, call.kind, call.ready(native.device))


class Announcement:
    """Stands for a batch to come. Keep it until that batch's read has been called; dropping it withdraws the hint."""

    def __init__(self, native: _native.Announcement) -> None:
        self._native = native


def _named(announcement: Announcement | None) -> _native.Announcement | None:
    if not isinstance(announcement, Announcement | None):
        raise TypeError(f"expected a featcache.Announcement, not {type(announcement).__name__}")
    return None if announcement is None else announcement._native


class Feature:
    """A table of fixed-size rows: the interface of every tier. Any thread may call any method.

    Ids may repeat or be empty. Results lie on the feature's device if it has one, otherwise on the host. A read sees
    every update whose call returned before it began, through whichever tier it was made.
    """

    #: For a cache: the DiskFeature at the bottom of its stack, if there is one.
    _disk: "DiskFeature | None" = None

    def __init__(self, native: _native.Feature, loans: Loans = ()) -> None:
        self._native = native
        #: What all tiers of the table share.
        self._table = native.table
        #: On the tensor that is the table, if one is.
        self._loans = loans
        self._num_rows = None if native.num_rows < 0 else native.num_rows

    @property
    def num_rows(self) -> int | None:
        """None for a `KvFeature`, and for the caches over one."""
        return self._num_rows

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (self.num_rows, *self.row_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(self._native.row_shape)

    @property
    def dtype(self) -> str:
        return self._native.dtype

    @property
    def codec(self) -> str | None:
        """How a quantised table stores its rows: "int8", "int4" or "float8". They are read and updated as float32."""
        return self._native.codec

    @property
    def device(self) -> str:
        """Where its rows lie: "cpu", "pinned", "cuda:N" or "disk"."""
        return self._native.device

    def read(
        self, ids: ArrayLike | None = None, *, out: ArrayLike | None = None, stream: StreamLike = None
    ) -> ArrayLike:
        """The rows of `ids` in that order, or the whole table. Blocks until they are complete."""
        call = Call(stream, ids, out, device=self.device)
        if ids is None and out is None and self._native.is_cache:
            return call.result(native_feature(self).read_all_async(call.stream).wait())
        wanted = call.ids(self._every_id() if ids is None else ids, self.num_rows)
        if out is not None:
            target = call.output(out)
            assert target is not None
            native_feature(self).read_into(wanted, target, call.stream)
            return out
        if isinstance(self, MemoryFeature) and not is_cuda(self.device):
            return call.result(native_feature(self).read(wanted, call.stream))
        # Unlike a blocking read, a future can be given up on Ctrl-C.
        return call.result(native_feature(self).read_async(wanted, call.stream, None).wait())

    def _every_id(self) -> ArrayLike:
        if self.num_rows is None:
            raise errors.ValueError("a KvFeature has no row count, so there is no whole table; give keys")
        return np.arange(self.num_rows)

    def read_async(
        self, ids: ArrayLike, *, stream: StreamLike = None, announcement: Announcement | None = None
    ) -> Future[ArrayLike]:
        """Returns before the I/O is done. Leave the ids unchanged until the future is ready.

        If they were announced, pass their announcement: without it the caches guess which one the read belongs to.
        """
        call = Call(stream, ids, device=self.device)
        return Future(
            native_feature(self).read_async(call.ids(ids, self.num_rows), call.stream, _named(announcement)),
            call,
            Call.result,
        )

    def acquire(self, ids: ArrayLike, *, stream: StreamLike = None) -> RowLease:
        """The rows where they lie, with no copy of those that are cached."""
        return self.acquire_async(ids, stream=stream).wait()

    def acquire_async(
        self, ids: ArrayLike, *, stream: StreamLike = None, announcement: Announcement | None = None
    ) -> Future[RowLease]:
        call = Call(stream, ids, device=self.device)
        return Future(
            native_feature(self).acquire_async(call.ids(ids, self.num_rows), call.stream, _named(announcement)),
            call,
            _lease,
        )

    def announce(self, ids: ArrayLike, *, stream: StreamLike = None) -> Announcement:
        """Says that a read or a lease of exactly these ids will follow, so that the caches can prepare for it."""
        call = Call(stream, ids)
        return Announcement(native_feature(self).announce(call.ids(ids, self.num_rows), call.stream))

    def warm_up(self, ids: ArrayLike, *, stream: StreamLike = None) -> None:
        """Fills each cache with as many of these rows as it holds, the first being the most wanted."""
        call = Call(stream, ids)
        native_feature(self).warm_up(call.ids(ids, self.num_rows), call.stream)

    def cached_ids(self) -> NDArray[np.int64]:
        """The ids in the largest cache, the most used first. Save them for the next run's `warm_up`."""
        return Array(self._native.cached_ids(), _native.Ready()).numpy()

    def update(self, ids: ArrayLike | None, values: ArrayLike, *, stream: StreamLike = None) -> None:
        """Row ids[i] becomes values[i], all or nothing; among repeated ids the last wins. None is every row."""
        call = Call(stream, ids, values)
        _exit.prepare_for_updates()
        note_write(self._loans)
        if ids is None:
            native_feature(self).update_all(call.array(values), call.stream)
        else:
            native_feature(self).update(call.ids(ids, self.num_rows), call.array(values), call.stream)

    def update_async(self, ids: ArrayLike, values: ArrayLike, *, stream: StreamLike = None) -> Future[None]:
        """Leave the inputs unchanged until the future is ready. Dropping it does not cancel the update."""
        call = Call(stream, ids, values)
        is_ending = _exit.prepare_for_updates()
        note_write(self._loans)
        done = native_feature(self).update_async(call.ids(ids, self.num_rows), call.array(values), call.stream)
        if is_ending:
            self.flush()
        return Future(done, call, lambda *_: None)

    def flush(self) -> None:
        """Blocks until all updates so far would survive a power cut, and raises the error of one that failed unseen."""
        self._native.flush()

    def close(self) -> None:
        """Flushes, and frees the table's folder. Every tier of the table then refuses reads and updates."""
        self._native.close()

    def stats(self) -> Stats:
        return stats_from(self._native.stats())

    def __getitem__(self, index: Any) -> ArrayLike:
        """As for an array: an integer, a slice, a mask or ids of any shape. The result is a copy."""
        return rows_at(index, self.num_rows, self.read)

    def __len__(self) -> int:
        if self.num_rows is None:
            raise TypeError("a KvFeature has no row count")
        return self.num_rows

    def __iter__(self) -> Iterator[ArrayLike]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        """True even without rows, so that `if data.features` asks whether there are any features."""
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise errors.ValueError("a feature's rows can only be read as a copy")
        return np.asarray(self.read(), dtype)

    def __getstate__(self) -> Any:
        raise TypeError(
            f"a featcache.{type(self).__name__} cannot be pickled or copied; make it where it is needed, and save a "
            "model that holds one with state_dict()"
        )

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        rows = f"num_rows={self.num_rows}, row_shape={self.row_shape}, dtype={self.dtype}"
        return f"featcache.{type(self).__name__}({rows}{f', codec={self.codec}' if self.codec else ''})"


def is_in_memory(feature: Feature) -> bool:
    """Whether the table at the bottom of its stack is an array."""
    return feature._table.device != "disk"


def native_feature(feature: Feature) -> _native.Feature:
    if not isinstance(feature, Feature):
        raise TypeError(f"expected a featcache.Feature, not {type(feature).__name__}; wrap an array in MemoryFeature")
    require_standing(feature._loans)
    return feature._native


class MemoryFeature(Feature):
    """The rows of your array, in pageable, pinned or device memory, with no copy. Updates are written into it.

    A pickled one is a copy.
    """

    def __init__(self, table: ArrayLike) -> None:
        call = Call(None, table)
        native = call.array(table, ask_cuda=True)
        if is_cuda(native.device):
            _native.synchronize(native.device, call.stream)
        super().__init__(_native.memory_feature(native), call.loans)
        self._array = Array(native, _native.Ready(), call.loans)

    def __getstate__(self) -> tuple[Any, ...]:
        rows = self.read().to("cpu")._native
        return Array(rows.with_dtype(self._plain_dtype()), _native.Ready()).numpy(), self.dtype, self.device

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rows, dtype, device = state
        MemoryFeature.__init__(self, Array(asarray(rows)._native.with_dtype(dtype), _native.Ready()).to(device))

    def _plain_dtype(self) -> str:
        return "uint16" if self.dtype == "bfloat16" else self.dtype


@dataclass(frozen=True)
class DiskSettings:
    updates: Path | None = None
    read_only: bool = False
    io_backend: str = "auto"
    direct_io: bool = True
    merge_gap_bytes: int | None = None

    def native(self) -> _native.DiskOptions:
        backend = choice(_native.IoBackend, self.io_backend, "io_backend")
        updates = path_text(self.updates or "")
        return _native.DiskOptions(backend, self.direct_io, self.merge_gap_bytes, updates, self.read_only)


@dataclass(frozen=True)
class FileContents:
    """What must be said of files that do not say it all themselves."""

    key: str | None = None
    dtype: str | None = None
    row_shape: Sequence[int] | None = None
    offset: int = 0


class DiskFeature(Feature):
    """The rows of a file, or of several in turn, which are used as they lie and never written.

    A file is a .npy, one from `quantize`, or one of safetensors or the .json index of its shards. There `key` names the
    tensor, and a * in it stands for the numbers of several. With `dtype` and `row_shape`, it is raw rows from `offset`
    on. The table is read-only unless `updates` names a folder for new rows.

    A pickled one, as in a spawned worker, opens the same paths again, and warns if a file is another by then.
    """

    def __init__(
        self,
        file: Path | Sequence[Path],
        updates: Path | None = None,
        *,
        read_only: bool = False,
        io_backend: str = "auto",
        direct_io: bool = True,
        merge_gap_bytes: int | None = None,
        key: str | None = None,
        dtype: DTypeLike = None,
        row_shape: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        settings = DiskSettings(updates, read_only, io_backend, direct_io, merge_gap_bytes)
        held = FileContents(key, raw_dtype_name(dtype), None if row_shape is None else shape_list(row_shape), offset)
        files = path_list(file if isinstance(file, Sequence) else [file])
        native = _native.disk_feature(files, settings.native(), key or "", held.dtype, held.row_shape, offset)
        self._adopt(native, settings, files, held)

    @staticmethod
    def _opened(
        native: _native.Feature,
        settings: DiskSettings,
        files: Sequence[Path] | None = None,
        held: FileContents | None = None,
    ) -> "DiskFeature":
        feature = DiskFeature.__new__(DiskFeature)
        feature._adopt(native, settings, files or native.table.files, held or FileContents())
        return feature

    def _adopt(
        self, native: _native.Feature, settings: DiskSettings, files: Sequence[Path], held: FileContents
    ) -> None:
        Feature.__init__(self, native)
        paths = [pathlib.Path(file).absolute() for file in files]
        self._arguments = vars(settings) | vars(held) | {"file": paths, "updates": self._table.folder}
        #: Each file's size and time, one after the other.
        self._contents = tuple(
            fact for status in map(os.stat, self._table.files) for fact in (status.st_size, status.st_mtime_ns)
        )

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments | {"contents": self._contents}

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        DiskFeature.__init__(self, **{name: value for name, value in arguments.items() if name != "contents"})
        if arguments.get("contents", self._contents) != self._contents:
            first, *others = self._table.files
            warnings.warn(
                f"{first}{' or a file after it' if others else ''} has been written or replaced since the feature that "
                "was pickled opened it, so this copy may serve other rows",
                stacklevel=2,
            )


class KvFeature(Feature):
    """Rows under sparse 64-bit keys, in a folder; `update` inserts. A new table needs `row_shape` and `dtype`.

    Reading a key that was never written is an IndexError, or with missing="zeros" gives a row of zeros. With
    missing="random" it gives floats that depend only on the key and the `seed`, uniform in [-scale, scale]; the scale
    is one over the root of their number by default. A key that was only read is not in the table.
    """

    def __init__(
        self,
        folder: Path,
        row_shape: Sequence[int] | None = None,
        dtype: DTypeLike = None,
        *,
        missing: str = "error",
        read_only: bool = False,
        seed: int = 0,
        scale: float | None = None,
    ) -> None:
        when_missing = choice(_native.MissingKeys, missing, "missing")
        shape = None if row_shape is None else shape_list(row_shape)
        native = _native.kv_feature(
            path_text(folder), shape, dtype_name(dtype), when_missing, read_only, random_seed(seed), scale
        )
        super().__init__(native)

    def num_keys(self) -> int:
        """It reads the whole table. Like the three methods below, it flushes what write-back has kept."""
        return _native.num_keys(self._native)

    def list_keys(self, first: int = 0, limit: int | None = None) -> NDArray[np.int64]:
        """Up to `limit` keys from `first` on, ascending as unsigned numbers."""
        most = np.iinfo(np.int64).max if limit is None else operator.index(limit)
        return Array(_native.list_keys(self._native, operator.index(first) % 2**64, most), _native.Ready()).numpy()

    def erase(self, keys: ArrayLike, *, stream: StreamLike = None) -> None:
        """Removes the keys and their optimiser state, all or nothing, and empties the table's caches."""
        call = Call(stream, keys)
        _native.erase(self._native, call.ids(keys), call.stream)

    def export_rows(self, keys_file: Path, rows_file: Path) -> None:
        """Writes the keys as `list_keys` gives them, and their rows, to two .npy files."""
        _native.export_rows(self._native, path_text(keys_file), path_text(rows_file))

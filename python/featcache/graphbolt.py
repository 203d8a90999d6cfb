"""featcache behind GraphBolt's feature protocol. Import it in place of `dgl.graphbolt`, whose other names it passes on.

The features work without DGL too.
"""

import copy
import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from featcache import _caches, _features, _native, errors
from featcache._arguments import DeviceLike, capacity_text, device_name
from featcache._array import Array, is_cuda
from featcache._devices import num_gpus
from featcache._exchange import ArrayLike, asarray
from featcache.torch._tensors import as_table, as_tensor, id_tensor, refuse_trainable, torch_dtype

if TYPE_CHECKING:
    _Base = object
else:
    try:
        from dgl.graphbolt import Feature as _Base
    except Exception:  # DGL is absent, or was built for another torch. Asking for one of its names shows which.
        _Base = object

__all__ = [
    "CPUCachedFeature",
    "DiskBasedFeature",
    "Feature",
    "GPUCachedFeature",
    "TorchBasedFeature",
    "cpu_cached_feature",
    "gpu_cached_feature",
]

_Self = TypeVar("_Self", bound="Feature")
#: GraphBolt has a batch in flight for each stage, and reads that wait together share the disk's passes.
_DISK_STAGES = 4
#: The stages before those, during which a batch is only announced. A scan shares each round among that many batches,
#: and GraphBolt holds the sample of each.
_ANNOUNCED_STAGES = 44
_POLICIES = {None: "lfu", "sieve": "lfu", "s3-fifo": "lfu", "clock": "lfu", "lfu": "lfu", "lru": "lru"}


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    try:
        theirs = importlib.import_module("dgl.graphbolt")
    except Exception as error:
        raise AttributeError(f"featcache.graphbolt has no {name}, and DGL cannot be imported: {error}") from error
    return getattr(theirs, name)


def _delivered(rows: ArrayLike, ids: ArrayLike | None) -> ArrayLike:
    """Rows of the host go where the ids are. Ids that are a `featcache.Array` give one."""
    if not isinstance(rows, Tensor):
        return rows if is_cuda(rows.device) or not is_cuda(ids.device) else rows.to(ids.device)  # type: ignore[union-attr]
    return rows.to(ids.device) if isinstance(ids, Tensor) and not rows.is_cuda else rows


def _as_ids(ids: ArrayLike, rows: _features.Feature) -> ArrayLike:
    return ids if isinstance(ids, Tensor | Array) else id_tensor(ids, rows.num_rows)


class _Pending:
    def __init__(self, future: _features.Future[ArrayLike], ids: ArrayLike) -> None:
        self._future = future
        self._ids = ids

    def wait(self) -> ArrayLike:
        return _delivered(self._future.wait(), self._ids)


class Feature(_Base):
    """Any featcache feature, with any tiers, as one of GraphBolt's. Without one, a base class for your own."""

    # GraphBolt's own subclasses do not all call __init__.
    _rows: _features.Feature | None = None
    _metadata: dict[str, Any] | None = None
    _looks_ahead: bool | None = None

    def __init__(self, rows: _features.Feature | None = None, metadata: dict[str, Any] | None = None) -> None:
        if rows is not None:
            _features.native_feature(rows)
        self._rows = rows
        self._metadata = metadata or {}

    @property
    def rows(self) -> _features.Feature:
        """The featcache feature, for its `stats`, `flush` and `close`."""
        if self._rows is None:
            raise NotImplementedError(
                f"a {type(self).__name__} has no featcache feature, so it must define this itself"
            )
        return self._rows

    def read(self, ids: ArrayLike | None = None) -> ArrayLike:
        if ids is None:
            # With no tensor among its arguments, the read may not use torch's memory, which record_stream needs.
            rows = as_tensor(self.rows.read())
            return rows.clone() if rows.is_cuda else rows
        ids = _as_ids(ids, self.rows)
        return _delivered(self.rows.read(ids), ids)

    def read_async(self, ids: ArrayLike) -> Iterator[_Pending | None]:
        """The last stage gives an object whose `wait()` returns the rows.

        A cache over a disk hears of the ids at the first stage, and the read starts a few stages before the last.
        """
        ids = _as_ids(ids, self.rows)
        stages = self.read_async_num_stages(ids.device)
        announcement = self.rows.announce(ids) if stages > _DISK_STAGES else None
        yield from [None] * (stages - _DISK_STAGES)
        pending = _Pending(self.rows.read_async(ids, announcement=announcement), ids)
        yield from [None] * (min(stages, _DISK_STAGES) - 1)
        yield pending

    def read_async_num_stages(self, ids_device: DeviceLike) -> int:
        if _features.is_in_memory(self.rows):
            return 1
        if self._looks_ahead is None:
            self._looks_ahead = any(tier.lookahead_ids > 0 for tier in self.rows.stats().tiers)
        return _DISK_STAGES + (_ANNOUNCED_STAGES if self._looks_ahead else 0)

    def update(self, value: ArrayLike, ids: ArrayLike | None = None) -> None:
        """Unlike GraphBolt's, it reaches the rows in every cache."""
        self.rows.update(ids, value)

    def size(self) -> torch.Size:
        """The shape of one row."""
        return torch.Size(self.rows.row_shape)

    def count(self) -> int:
        if self.rows.num_rows is None:
            raise errors.ValueError("a KvFeature has no row count")
        return self.rows.num_rows

    def metadata(self) -> dict[str, Any]:
        return {} if self._metadata is None else self._metadata

    def is_pinned(self) -> bool:
        return self.rows.device == "pinned"

    def pin_memory_(self: _Self) -> _Self:
        """Nothing but a `TorchBasedFeature` moves."""
        return self

    def to(self: _Self, device: DeviceLike) -> _Self:
        """Nothing but a `TorchBasedFeature` moves."""
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._rows!r}, metadata={self.metadata()})"


class TorchBasedFeature(Feature):
    """The rows of a tensor, with no copy."""

    def __init__(self, torch_feature: ArrayLike, metadata: dict[str, Any] | None = None) -> None:
        super().__init__(None, metadata)
        #: The feature of GraphBolt's whose tensor this is.
        self._lender: Any = None
        self._hold(torch_feature, None)

    def _array(self) -> Array:
        assert isinstance(self.rows, _features.MemoryFeature)
        return self.rows._array

    def _hold(self, table: ArrayLike, device: DeviceLike) -> None:
        refuse_trainable(table)
        self._rows = _features.MemoryFeature(asarray(as_table(table), device) if device else as_table(table))

    def update(self, value: ArrayLike, ids: ArrayLike | None = None) -> None:
        """Without ids, `value` takes the table's place, whatever its shape, and caches over it start afresh."""
        if ids is None:
            self._hold(value, self.rows.device)
            if self._lender is not None:
                self._lender.update(value)
        else:
            super().update(value, ids)

    def pin_memory_(self) -> "TorchBasedFeature":
        """Moves a table in pageable memory to a pinned copy, if there is a GPU."""
        if self.rows.device == "cpu" and num_gpus() > 0:
            self._hold(self._array(), "pinned")
        return self

    def to(self, device: DeviceLike) -> "TorchBasedFeature":
        """This feature if it lies there, otherwise one over a copy. The device may be "pinned"."""
        name = device_name(f"cuda:{_current_device()}" if str(device) == "cuda" else device)
        if name == self.rows.device:
            return self
        moved = copy.copy(self)
        moved._lender = None
        moved._hold(self._array(), name)
        return moved


class DiskBasedFeature(Feature):
    """The rows of a .npy file. `num_threads` has no effect; options such as `updates` are those of `DiskFeature`."""

    def __init__(
        self,
        path: _features.Path,
        metadata: dict[str, Any] | None = None,
        num_threads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(_features.DiskFeature(path, **options), metadata)

    def read_into_memory(self) -> TorchBasedFeature:
        return TorchBasedFeature(self.read(), self.metadata())


def _current_device() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]


def _mapped_file(tensor: Tensor) -> str | None:
    with open("/proc/self/maps", errors="surrogateescape") as mappings:
        for line in mappings:
            mapping = re.match(r"(\w+)-(\w+) ...s \S+ \S+ \S+ +(/.*)", line)
            if mapping and int(mapping[1], 16) <= tensor.data_ptr() < int(mapping[2], 16):
                return mapping[3]
    return None


def _adopted(feature: Any) -> Feature:
    """Takes one of these features, one of featcache's, or one that GraphBolt's `OnDiskDataset` has loaded."""
    if isinstance(feature, Feature):
        return feature
    if isinstance(feature, _features.Feature):
        return Feature(feature)
    table = getattr(feature, "_tensor", None)
    if not isinstance(table, Tensor):
        raise TypeError(
            f"cannot cache a {type(feature).__name__}; give a TorchBasedFeature, a DiskBasedFeature, a cache from "
            "this module, or a featcache.Feature"
        )
    # GraphBolt's does not keep its path, but maps the whole file.
    if type(feature).__name__ == "DiskBasedFeature" and (path := _mapped_file(table)):
        return DiskBasedFeature(path, feature.metadata())
    adopted = TorchBasedFeature(table, feature.metadata())
    adopted._lender = feature
    return adopted


class _CachedFeature(Feature):
    def __init__(self, fallback_feature: Any, make_cache: Callable[[_features.Feature], _features.Feature]) -> None:
        self._fallback = _adopted(fallback_feature)
        self._make_cache = make_cache
        self._cached_rows = self._fallback.rows
        super().__init__(make_cache(self._cached_rows))

    @property
    def rows(self) -> _features.Feature:
        if (current := self._fallback.rows) is not self._cached_rows:
            self._rows, self._cached_rows = self._make_cache(current), current
        return super().rows

    def update(self, value: ArrayLike, ids: ArrayLike | None = None) -> None:
        self._fallback.update(value, ids)

    def metadata(self) -> dict[str, Any]:
        return self._fallback.metadata()

    @property
    def miss_rate(self) -> float:
        """The share of the ids that were not in this cache; 0 before the first read."""
        tier = self.rows.stats().tiers[0]
        return tier.misses / max(tier.hits + tier.misses, 1)

    @property
    def cache_size_in_bytes(self) -> int:
        """Rows and metadata."""
        return self.rows.stats().tiers[0].capacity_bytes


class GPUCachedFeature(_CachedFeature):
    """A `GpuCache` on torch's current device. A fallback that is on a GPU already is a `PlacementError`."""

    def __init__(self, fallback_feature: Any, max_cache_size_in_bytes: int | str) -> None:
        device = _current_device()
        super().__init__(
            fallback_feature, lambda rows: _caches.GpuCache(rows, max_cache_size_in_bytes, device, lookahead=False)
        )


class CPUCachedFeature(_CachedFeature):
    """A `HostCache`. Every policy of GraphBolt's but "lru" becomes "lfu"."""

    def __init__(
        self,
        fallback_feature: Any,
        max_cache_size_in_bytes: int | str,
        policy: str | None = None,
        pin_memory: bool = False,
    ) -> None:
        if policy not in _POLICIES:
            raise errors.ValueError(f"policy is {policy!r}, but must be one of {', '.join(map(str, _POLICIES))}")
        super().__init__(
            fallback_feature,
            lambda rows: _caches.HostCache(
                rows,
                max_cache_size_in_bytes,
                policy=_POLICIES[policy],
                pinned=pin_memory,
                lookahead=not _features.is_in_memory(rows),
            ),
        )


def _cache_each(features: Any, budget: int | str, cache: Callable[[Feature, int | str], Feature]) -> Any:
    if not isinstance(features, Mapping):
        return cache(features, budget)
    adopted = {key: _adopted(feature) for key, feature in features.items()}
    sizes = {
        key: one.count() * one.size().numel() * torch_dtype(one.rows.dtype).itemsize for key, one in adopted.items()
    }
    total = sum(sizes.values())
    shared = _native.capacity_bytes(capacity_text(budget), total)
    return {key: cache(feature, shared * sizes[key] // max(total, 1)) for key, feature in adopted.items()}


def gpu_cached_feature(fallback_features: Any, max_cache_size_in_bytes: int | str) -> Any:
    """A `GPUCachedFeature` or, for a dict, a dict of them that share the bytes in proportion to their tables."""
    return _cache_each(fallback_features, max_cache_size_in_bytes, GPUCachedFeature)


def cpu_cached_feature(
    fallback_features: Any, max_cache_size_in_bytes: int | str, policy: str | None = None, pin_memory: bool = False
) -> Any:
    """A `CPUCachedFeature` or, for a dict, a dict of them that share the bytes in proportion to their tables."""
    return _cache_each(
        fallback_features, max_cache_size_in_bytes, lambda one, size: CPUCachedFeature(one, size, policy, pin_memory)
    )

"""The tiers that cache the rows of another."""

import functools
import os
import weakref
from typing import Any

from featcache import _native
from featcache._arguments import (
    DeviceLike,
    capacity_text,
    choice,
    device_number,
    shared_name,
)
from featcache._features import DiskFeature, Feature, KvFeature, MemoryFeature, native_feature


class HostCache(Feature):
    """A cache in pinned memory, or in ordinary memory without a GPU. The capacity is bytes, "8GiB" or "10%".

    With `write_back` it keeps updated rows in memory, and stores them only at `flush`: a crash then takes the table and
    its optimiser's state back to the last flush.

    The processes of a machine that give the same name as `shared` hold one copy of it. Its table is a `DiskFeature`
    that takes no updates. It is filled once: with the rows of the first `warm_up`, or else with those that have been
    read most. A forked child or a pickled copy, as in a `DataLoader`'s worker, joins it without pinning it.
    """

    def __init__(
        self,
        fallback: Feature,
        capacity: int | str,
        *,
        policy: str = "lfu",
        pinned: bool = True,
        lookahead: bool = True,
        sweeps: bool = True,
        write_back: bool = False,
        shared: str | None = None,
    ) -> None:
        score = choice(_native.Policy, policy, "policy")
        options = pinned, lookahead, sweeps, write_back, shared_name(shared)
        self._adopt(_native.host_cache(native_feature(fallback), capacity_text(capacity), score, *options), fallback)

    def _adopt(self, native: _native.Feature, fallback: Feature) -> None:
        super().__init__(native, fallback._loans)
        self._disk = fallback if isinstance(fallback, DiskFeature) else fallback._disk
        self._name_and_bytes = native.shared_name_and_bytes
        if self._is_shared():
            _shared_caches.add(self)

    def _is_shared(self) -> bool:
        """Whether another process can join it through this object."""
        return self._disk is not None and self._name_and_bytes is not None

    @functools.cached_property
    def _native(self) -> _native.Feature:  # type: ignore[override]
        """Only a forked child of a shared cache's process gets here, as it has dropped the one that it inherited."""
        return _joined(*self.__getstate__())._native

    def __getstate__(self) -> Any:
        return (self._disk, self._name_and_bytes) if self._is_shared() else super().__getstate__()

    def __setstate__(self, state: tuple[DiskFeature, tuple[str, int]]) -> None:
        self._adopt(_joined(*state)._native, state[0])


def _joined(disk: DiskFeature, name_and_bytes: tuple[str, int]) -> HostCache:
    return HostCache(disk, name_and_bytes[1], pinned=False, lookahead=False, shared=name_and_bytes[0])


def _drop_inherited_caches() -> None:
    for cache in _shared_caches:
        vars(cache).pop("_native", None)


_shared_caches: "weakref.WeakSet[HostCache]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_drop_inherited_caches)


class GpuCache(Feature):
    """A cache in one device's memory. A fallback that is on a device already is a PlacementError.

    With `write_back`, which needs a `MemoryFeature` in pinned memory, optimisers change the cached rows on the device.
    The array gets them when they are evicted, when its feature is read or updated, and at `flush`.
    """

    def __init__(
        self,
        fallback: Feature,
        capacity: int | str,
        device: DeviceLike = 0,
        *,
        policy: str = "lfu",
        lookahead: bool = True,
        write_back: bool = False,
    ) -> None:
        score = choice(_native.Policy, policy, "policy")
        native = _native.gpu_cache(
            native_feature(fallback), capacity_text(capacity), device_number(device), score, lookahead, write_back
        )
        super().__init__(native, fallback._loans)


def feature_around(native: _native.Feature) -> Feature:
    """For a tier that the library has made itself."""
    kind = HostCache if native.is_cache else KvFeature if native.table.folder else MemoryFeature
    feature: Feature = kind.__new__(kind)
    Feature.__init__(feature, native)
    return feature


def stacked_on(fallback: Feature, native: _native.Feature) -> Feature:
    """For the top of a stack that the library has built over a feature."""
    if native.shared_name_and_bytes is None:
        return Feature(native, fallback._loans)
    cache = HostCache.__new__(HostCache)
    cache._adopt(native, fallback)
    return cache

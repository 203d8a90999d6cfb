"""Several features under shared budgets."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from featcache import _native, errors
from featcache._arguments import DeviceLike, StreamLike, capacity_text, choice, device_number, shared_name
from featcache._caches import stacked_on
from featcache._exchange import ArrayLike
from featcache._features import Feature, native_feature

#: ("node" or "edge", a type or None, a name). A type of edge is a triple, or its parts joined by colons.
Key: TypeAlias = tuple[str, Any, str]


def _native_key(key: Key) -> tuple[bool, str, str]:
    if not isinstance(key, tuple) or len(key) != 3 or key[0] not in ("node", "edge"):
        raise errors.ValueError(f'{key!r} is not a key; write ("node" or "edge", a type or None, a name)')
    kind = ":".join(key[1]) if isinstance(key[1], tuple) else key[1]
    return key[0] == "edge", kind or "", key[2]


class FeatureStore(Mapping[Key, Feature]):
    """Features by key, each under caches that share the two budgets. It does not change once made.

    Every feature keeps the same share of its rows, times its entry in `weights`. A `KvFeature` needs `expected_rows`.
    With a name as `shared`, the host caches of tables that take no updates are shared, as a `HostCache` is.
    """

    def __init__(
        self,
        features: Mapping[Key, Feature],
        *,
        host_cache: int | str = 0,
        gpu_cache: int | str | None = None,
        device: DeviceLike = 0,
        policy: str = "lfu",
        lookahead: bool = True,
        weights: Mapping[Key, float] | None = None,
        expected_rows: Mapping[Key, int] | None = None,
        shared: str | None = None,
    ) -> None:
        weights, expected_rows = weights or {}, expected_rows or {}
        for key in [*weights, *expected_rows]:
            if key not in features:
                raise errors.ValueError(f"there is no feature {key!r} to give a weight or expected rows")
        self._native = _native.FeatureStore.create(
            [
                (_native_key(key), native_feature(rows), weights.get(key, 1.0), expected_rows.get(key))
                for key, rows in features.items()
            ],
            capacity_text(host_cache),
            None if gpu_cache is None else capacity_text(gpu_cache),
            device_number(device),
            choice(_native.Policy, policy, "policy"),
            lookahead,
            shared_name(shared),
        )
        self._features = {key: stacked_on(rows, self._native.at(_native_key(key))) for key, rows in features.items()}

    def read(self, requests: Mapping[Key, ArrayLike], *, stream: StreamLike = None) -> dict[Key, ArrayLike]:
        """The rows of each key's ids. All reads start before any is waited for, so that their I/O overlaps."""
        futures = {key: self[key].read_async(ids, stream=stream) for key, ids in requests.items()}
        return {key: future.wait() for key, future in futures.items()}

    def flush(self) -> None:
        self._native.flush()

    def close(self) -> None:
        self._native.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Only a store of shared caches can be pickled."""
        return FeatureStore, (self._features,)

    def __getitem__(self, key: Key) -> Feature:
        return self._features[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

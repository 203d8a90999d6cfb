"""What `Feature.stats` returns. The C++ header feature.h explains each figure."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from featcache import _native

_Record = TypeVar("_Record", "TierStats", "MemoryStats")


@dataclass(frozen=True)
class TierStats:
    """Counts since a tier was made."""

    name: str
    device: str
    hits: int
    misses: int
    capacity_rows: int
    capacity_bytes: int
    lookahead_ids: int
    swept_rows: int
    updated_rows: int
    key_lookups: int
    disk_reads: int
    disk_bytes: int
    merge_gap_bytes: int
    io_backend: str
    direct_io: bool
    io_fallback_reason: str
    held_bytes: int = 0
    spare_bytes: int = 0
    hint_errors: int = 0
    last_hint_error: str = ""


@dataclass(frozen=True)
class MemoryStats:
    """The memory that featcache holds in this process, for all tables together."""

    cache_bytes: int = 0
    spare_bytes: int = 0
    staging_bytes: int = 0
    array_bytes: int = 0
    idle_bytes: int = 0


@dataclass(frozen=True)
class Stats:
    #: The feature that was asked, then each fallback in turn.
    tiers: tuple[TierStats, ...]
    #: The rest is the whole process's, and so takes no part when two are compared.
    host_memory: MemoryStats = field(default=MemoryStats(), compare=False)
    device_memory: MemoryStats = field(default=MemoryStats(), compare=False)
    background_errors: int = field(default=0, compare=False)


def _copied(record: type[_Record], native: Any) -> _Record:
    return record(*(getattr(native, entry.name) for entry in fields(record)))


def stats_from(native: _native.Stats) -> Stats:
    return Stats(
        tuple(_copied(TierStats, tier) for tier in native.tiers),
        _copied(MemoryStats, native.host_memory),
        _copied(MemoryStats, native.device_memory),
        native.background_errors,
    )

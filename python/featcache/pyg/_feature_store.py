import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch_geometric.data
from torch import Tensor
from torch_geometric.data import TensorAttr

from featcache import _store, errors
from featcache._caches import HostCache
from featcache._exchange import ArrayLike
from featcache._features import DiskFeature, Feature, MemoryFeature, is_in_memory
from featcache._masks import chosen_ids
from featcache.torch._sharded_table import ShardedTable
from featcache.torch._tensors import as_table, as_tensor, id_tensor, refuse_trainable

#: PyG's group (None, a node type or an edge type) and a name.
_Key: TypeAlias = tuple[Any, str]
_Rows: TypeAlias = Feature | ShardedTable
#: By key: a feature, ids, and their rows.
PrefetchedRows: TypeAlias = dict[_Key, tuple[_Rows, Tensor, Tensor]]
#: Set while a loader has PyG build a batch. Each entry serves the first read of its key, if that is for the same rows.
prefetched: ContextVar[PrefetchedRows | None] = ContextVar("prefetched", default=None)


@dataclass(frozen=True)
class _Table:
    """A feature, and what another process can make of it."""

    feature: _Rows | None
    #: The one process that may read the feature, unless all may.
    owner: int | None

    #: Its rows are those of edges.
    per_edge: bool

    @staticmethod
    def of(rows: _Rows | ArrayLike, per_edge: bool) -> "_Table":
        refuse_trainable(rows)
        feature = rows if isinstance(rows, Feature | ShardedTable) else MemoryFeature(as_table(rows))
        return _Table(feature, None if _travels(feature) else os.getpid(), per_edge)

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker is sent the whole loader, even if it only samples.
        return _Table, (self.feature if self.owner is None else None, None, self.per_edge)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Table":
        return self


class _EdgeTimes(TensorAttr):  # type: ignore[misc]
    """PyG's loaders read every listed feature of a homogeneous graph by the ids of nodes, so those of edges are not
    listed. But its temporal sampler looks for the edges' times in that list.
    """


def _travels(feature: _Rows) -> bool:
    if isinstance(feature, MemoryFeature):
        return feature.device == "cpu"
    if isinstance(feature, DiskFeature) or (isinstance(feature, HostCache) and feature._is_shared()):
        return feature._table.folder is None
    return False


def _is_per_edge(key: _Key) -> bool:
    return isinstance(key[0], tuple) or (key[0] is None and key[1].startswith("edge_"))


def _is_the_loaders(edges: Any, name: str) -> bool:
    """Whether a batch uses the name itself. In one of links, `edge_label` is for the seed edges."""
    return name in edges or (name.startswith("edge_label") and "edge_label_index" in edges)


def _key_of(name: Any) -> _Key:
    if isinstance(name, str):
        return None, name
    if isinstance(name, tuple) and len(name) == 2 and isinstance(name[1], str):
        return name
    raise errors.ValueError(f'{name!r} is not a key; write a name such as "x", or a type and a name')


def _ids_of(index: Any, feature: _Rows) -> Tensor:
    """Whatever indexes a tensor's first dimension, as ids. Negative ids are not counted from the end."""
    if index is None or isinstance(index, slice):
        if feature.num_rows is None:
            raise errors.ValueError("a KvFeature has no row count; give keys")
        chosen = range(feature.num_rows)[index or slice(None)]
        return torch.arange(len(chosen)) * chosen.step + chosen.start
    return id_tensor(chosen_ids(as_tensor(index), feature.num_rows))


class FeatureStore(torch_geometric.data.FeatureStore):  # type: ignore[misc]
    """PyG's feature store, over features or arrays. Results are tensors, where each feature puts them.

    A key is a name such as "x" or, in a heterogeneous graph, a type and a name. Edge features are those of an edge type
    or, without a type, those whose name starts with "edge_". A `featcache.FeatureStore` gives all of its features,
    which then share its budgets; its edge types are triples, or "source:relation:destination".

    Reading a `ShardedTable` is collective, so the ranks' loaders must then have the same number of batches.
    """

    def __init__(self, features: Mapping[Any, _Rows | ArrayLike] | None = None) -> None:
        super().__init__()
        self._tables: dict[_Key, _Table] = {}
        for given, rows in (features or {}).items():
            if isinstance(features, _store.FeatureStore):
                domain, group, name = given
                per_edge = domain == "edge"
                key = (
                    tuple(group.split(":")) if group and per_edge and isinstance(group, str) else group or None,
                    name,
                )
            else:
                key = _key_of(given)
                per_edge = _is_per_edge(key)
            if self._tables.setdefault(key, table := _Table.of(rows, per_edge)) is not table:
                raise errors.ValueError(f"two features are named {key}")

    def _tables_to_prefetch(self) -> dict[_Key, tuple[Feature, bool]]:
        """Each feature, and whether it is per edge. A bare array is left out, as its owner may write to it directly."""
        return {
            key: (table.feature, table.per_edge)
            for key, table in self._tables.items()
            if isinstance(table.feature, Feature)
            and table.owner in (None, os.getpid())
            and (table.feature._native.is_cache or not is_in_memory(table.feature))
        }

    def _sharded_tables(self) -> dict[_Key, tuple[ShardedTable, bool]]:
        """Each, and whether it is per edge. They are sorted, as all ranks must read them in one order."""
        return {
            key: (table.feature, table.per_edge)
            for key, table in sorted(self._tables.items(), key=lambda entry: repr(entry[0]))
            if isinstance(table.feature, ShardedTable)
        }

    def _require_match(self, num_nodes: Mapping[Any, int], num_edges: Mapping[Any, int]) -> None:
        """With a graph of these counts by type. Features of further types may be there for another graph."""
        counts = {key: (num_edges if table.per_edge else num_nodes).get(key[0]) for key, table in self._tables.items()}
        if counts and all(count is None for count in counts.values()):
            raise errors.ValueError(
                f"the features {[*counts]} are of none of the graph's types, {[*{**num_nodes, **num_edges}]}"
            )
        for key, table in self._tables.items():
            rows = None if table.feature is None else table.feature.num_rows
            if rows is None or counts[key] in (None, rows):
                continue
            problem = f"the feature {key} has {rows} rows, but the graph has {counts[key]}"
            if table.per_edge:
                raise errors.ValueError(f"{problem} edges")
            raise errors.ValueError(
                f'{problem} such nodes; make the graph with its size or, for edges, start the name with "edge_"'
            )

    def _add_edge_features(self, batch: Any) -> Any:
        groups = {store._key: store for store in batch.edge_stores if "e_id" in store}
        keys = [
            (group, name)
            for (group, name), table in self._tables.items()
            if table.per_edge and group in groups and not _is_the_loaders(groups[group], name)
        ]
        found = self._multi_get_tensor([TensorAttr(*key, groups[key[0]].e_id) for key in keys])
        for (group, name), rows in zip(keys, found, strict=True):
            groups[group][name] = rows
        return batch

    def _feature(self, attr: TensorAttr) -> _Rows:
        key = attr.group_name, attr.attr_name
        if key not in self._tables:
            raise KeyError(f"there is no feature {key}, only {list(self._tables)}")
        table = self._tables[key]
        if table.feature is None or table.owner not in (None, os.getpid()):
            raise errors.Error(
                f"the feature {key} can only be read by the process that made it; give the loader "
                "filter_per_worker=False, so that its workers only sample"
            )
        return table.feature

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        """Of a homogeneous graph's edge features, it lists only those with "time" in their name."""
        # New ones each time, as loaders write their index into them.
        hidden = [key for key, table in self._tables.items() if key[0] is None and table.per_edge]
        listed = [TensorAttr(*key) for key in self._tables if key not in hidden]
        return listed + [_EdgeTimes(*key) for key in hidden if "time" in key[1]]

    def multi_get_tensor(self, attrs: list[Any], convert_type: bool = False) -> list[Any]:
        """Gives None, which a batch leaves out, where one of PyG's loaders asks for edges' times by node."""
        is_by_node = [isinstance(attr, _EdgeTimes) and attr.index is not None for attr in attrs]
        wanted = [attr for attr, by_node in zip(attrs, is_by_node, strict=True) if not by_node]
        found = iter(super().multi_get_tensor(wanted, convert_type))
        return [None if by_node else next(found) for by_node in is_by_node]

    def _num_nodes(self) -> dict[Any, int]:
        """By type, as far as its features tell."""
        counts = {
            key: table.feature.num_rows for key, table in self._tables.items() if table.feature and not table.per_edge
        }
        return {key[0]: count for key, count in counts.items() if count is not None}

    def _get_tensor(self, attr: TensorAttr) -> Tensor:
        return self._multi_get_tensor([attr])[0]

    def _multi_get_tensor(self, attrs: list[TensorAttr]) -> list[Tensor]:
        reads = [self._start_read(attr) for attr in attrs]
        return [finish() for finish in reads]

    def _start_read(self, attr: TensorAttr) -> Callable[[], Tensor]:
        feature = self._feature(attr)
        ids = _ids_of(attr.index, feature)
        ready = (prefetched.get() or {}).pop((attr.group_name, attr.attr_name), None)
        if ready is not None and ready[0] is feature and ready[1].device == ids.device and ready[1].equal(ids):
            return lambda: ready[2]
        if isinstance(feature, ShardedTable):
            read: Tensor = feature.read(ids.reshape(-1))
            return lambda: read.view((*ids.shape, *feature.row_shape))
        rows = feature.read_async(ids.reshape(-1))
        return lambda: rows.wait().view((*ids.shape, *feature.row_shape))

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        if (attr.group_name, attr.attr_name) not in self._tables:
            return None
        feature = self._feature(attr)
        if attr.index is None:
            return None if feature.num_rows is None else (feature.num_rows, *feature.row_shape)
        return (*_ids_of(attr.index, feature).shape, *feature.row_shape)

    def _put_tensor(self, tensor: _Rows | ArrayLike, attr: TensorAttr) -> bool:
        key = attr.group_name, attr.attr_name
        if attr.index is not None and key in self._tables:
            return self.update_tensor(tensor, attr)
        table = _Table.of(tensor, _is_per_edge(key))
        assert table.feature is not None
        if attr.index is not None and not _ids_of(attr.index, table.feature).cpu().long().equal(
            _ids_of(None, table.feature)
        ):
            raise errors.ValueError(f"there is no feature {key} to put some rows into; give all, with index=None")
        self._tables[key] = table
        return True

    def update_tensor(self, tensor: ArrayLike, *args: Any, **kwargs: Any) -> bool:
        """Writes rows through the feature's tiers. PyG's own would remove the whole table first."""
        attr = self._tensor_attr_cls.cast(*args, **kwargs)
        feature = self._feature(attr)
        if isinstance(feature, ShardedTable):
            raise errors.ValueError("a ShardedTable is changed only by an Embedding's optimiser")
        ids, values = _ids_of(attr.index if attr.is_set("index") is not False else None, feature), as_tensor(tensor)
        if values.shape != (*ids.shape, *feature.row_shape):
            raise errors.ValueError(
                f"the values have the shape {tuple(values.shape)}, but need {(*ids.shape, *feature.row_shape)}"
            )
        feature.update(ids.reshape(-1), values.reshape((ids.numel(), *feature.row_shape)))
        return True

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        """Takes the feature out of the store, and changes none of its rows."""
        return self._tables.pop((attr.group_name, attr.attr_name), None) is not None

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch_geometric.data
from torch import Tensor
from torch_geometric.data import TensorAttr

from featcache import _store, errors
from featcache._exchange import ArrayLike
from featcache._features import DiskFeature, Feature, MemoryFeature
from featcache.torch._tensors import as_tensor, id_tensor

#: PyG's group (None, a node type or an edge type) and a name.
_Key: TypeAlias = tuple[Any, str]


@dataclass(frozen=True)
class _Table:
    """A feature, and what another process can make of it."""

    feature: Feature | None
    #: The one process that may read the feature, unless all may.
    owner: int | None

    @staticmethod
    def of(rows: Feature | ArrayLike) -> "_Table":
        feature = rows if isinstance(rows, Feature) else MemoryFeature(rows)
        return _Table(feature, None if _is_pageable(feature) or _is_plain_file(feature) else os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker is sent the whole loader, even if it only samples.
        if self.feature is not None and _is_pageable(self.feature):
            rows = as_tensor(self.feature.read())
            return _table_of_bytes, (rows.view(-1).view(torch.uint8).numpy(), rows.dtype, rows.shape)
        return (_Table.of, (self.feature,)) if _is_plain_file(self.feature) else (_Table, (None, None))


def _table_of_bytes(data: ArrayLike, dtype: torch.dtype, shape: torch.Size) -> _Table:
    return _Table.of(as_tensor(data).view(dtype).view(shape))


def _is_pageable(feature: Feature) -> bool:
    return isinstance(feature, MemoryFeature) and feature.device == "cpu"


def _is_plain_file(feature: Feature | None) -> bool:
    return isinstance(feature, DiskFeature) and feature._folder is None


def _key_of(name: Any) -> _Key:
    if isinstance(name, str):
        return None, name
    if isinstance(name, tuple) and len(name) == 2 and isinstance(name[1], str):
        return name
    raise errors.ValueError(f'{name!r} is not a key; write a name such as "x", or a type and a name')


def _ids_of(index: Any, feature: Feature) -> Tensor:
    """Whatever indexes a tensor's first dimension, as ids. Negative ids are not counted from the end."""
    if index is None or isinstance(index, slice):
        if feature.num_rows is None:
            raise errors.ValueError("a KvFeature has no row count; give keys")
        chosen = range(feature.num_rows)[index or slice(None)]
        return torch.arange(len(chosen)) * chosen.step + chosen.start
    ids = as_tensor(index)
    if ids.dtype != torch.bool:
        return id_tensor(ids)
    if ids.shape != (feature.num_rows,):
        raise errors.IndexError(f"the mask has the shape {tuple(ids.shape)}, but there are {feature.num_rows} rows")
    return ids.nonzero().view(-1)


class FeatureStore(torch_geometric.data.FeatureStore):  # type: ignore[misc]
    """PyG's feature store, over features or arrays. Results are tensors, where each feature puts them.

    A key is a name such as "x" or, in a heterogeneous graph, a type and a name. A `featcache.FeatureStore` gives its
    node features, which then share its budgets.
    """

    def __init__(self, features: Mapping[Any, Feature | ArrayLike] | None = None) -> None:
        super().__init__()
        if isinstance(features, _store.FeatureStore):
            features = {(key[1] or None, key[2]): rows for key, rows in features.items() if key[0] == "node"}
        self._tables = {_key_of(name): _Table.of(rows) for name, rows in (features or {}).items()}

    def _feature(self, attr: TensorAttr) -> Feature:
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
        # New ones each time, as loaders write their index into them.
        return [TensorAttr(group, name) for group, name in self._tables]

    def _get_tensor(self, attr: TensorAttr) -> Tensor:
        return self._multi_get_tensor([attr])[0]

    def _multi_get_tensor(self, attrs: list[TensorAttr]) -> list[Tensor]:
        reads = []
        for attr in attrs:
            feature = self._feature(attr)
            ids = _ids_of(attr.index, feature)
            reads.append((feature.read_async(ids.reshape(-1)), (*ids.shape, *feature.row_shape)))
        return [rows.wait().view(shape) for rows, shape in reads]

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        if (attr.group_name, attr.attr_name) not in self._tables:
            return None
        feature = self._feature(attr)
        if attr.index is None:
            return None if feature.num_rows is None else (feature.num_rows, *feature.row_shape)
        return (*_ids_of(attr.index, feature).shape, *feature.row_shape)

    def _put_tensor(self, tensor: Feature | ArrayLike, attr: TensorAttr) -> bool:
        key = attr.group_name, attr.attr_name
        if attr.index is not None and key in self._tables:
            return self.update_tensor(tensor, attr)
        table = _Table.of(tensor)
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

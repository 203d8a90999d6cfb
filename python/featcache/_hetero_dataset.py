from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from featcache import _native
from featcache._arguments import path_text
from featcache._array import Array
from featcache._exchange import Kind, mapped_view
from featcache._features import DiskFeature, DiskSettings, FileContents, Path
from featcache._hetero_graph import HeteroGraph
from featcache._store import Key
from featcache._summary import summary


@dataclass(frozen=True, eq=False, repr=False)
class HeteroDataset:
    """A folder that `featcache import` has made of a graph with types or times. Do not rewrite its files while it is
    open. A type of edge is a triple.
    """

    graph: HeteroGraph
    #: Ready to make a `FeatureStore` of. A relation and its reverse have the same objects.
    features: dict[Key, DiskFeature]
    #: These are by type, for the types that have any. A split has ids of nodes or of edges.
    labels: dict[Any, NDArray[Any]]
    train: dict[Any, NDArray[Any]]
    valid: dict[Any, NDArray[Any]]
    test: dict[Any, NDArray[Any]]

    __repr__ = summary

    @staticmethod
    def open(folder: Path) -> "HeteroDataset":
        """Maps the graph, the times, the labels and the splits, and opens each feature."""
        native = _native.HeteroDataset.open(path_text(folder))
        features: dict[Key, DiskFeature] = {}
        by_files: dict[Any, DiskFeature] = {}
        described = _native.features_of_typed_dataset(path_text(folder))
        for handle, (names, name, location) in zip(native.features, described, strict=True):
            files, held = location[0], FileContents(*location[1:])
            opened = DiskFeature._opened(handle, DiskSettings(), files, held)
            feature = by_files.setdefault((*files, held.key, held.offset), opened)
            features[("node", names[0], name) if len(names) == 1 else ("edge", tuple(names), name)] = feature
        by_type = map(_by_type, (native.labels, native.train, native.valid, native.test))
        return HeteroDataset(HeteroGraph._over(native.graph, Kind.NUMPY), features, *by_type)


def _by_type(arrays: Mapping[str, _native.Array]) -> dict[Any, Any]:
    return {
        tuple(name.split(":")) if ":" in name else name: mapped_view(Array(array, _native.Ready()))
        for name, array in arrays.items()
    }

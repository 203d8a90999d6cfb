import pathlib
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from featcache import _native
from featcache._arguments import path_text
from featcache._array import Array
from featcache._exchange import Kind, mapped_view
from featcache._features import DiskFeature, DiskSettings, Path
from featcache._graphs import Graph
from featcache._summary import summary


class _ListedOnUse:
    """A field that may be given an `Array`, and hands that to NumPy only once it is read.

    A missing training split takes memory from then on.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, dataset: object, owner: type | None = None) -> NDArray[Any]:
        if dataset is None:
            raise AttributeError(self._name)  # To a dataclass, this says that the field has no default.
        stored = vars(dataset)
        if isinstance(stored[self._name], Array):
            stored[self._name] = mapped_view(stored[self._name])
        ids: NDArray[Any] = stored[self._name]
        return ids

    def __set__(self, dataset: object, ids: NDArray[Any] | Array) -> None:
        vars(dataset)[self._name] = ids


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A folder made by `featcache import` or `featcache generate`. Do not rewrite its files while it is open."""

    graph: Graph
    features: DiskFeature | None
    features_path: pathlib.Path | None
    labels: NDArray[Any] | None
    #: Node ids. A missing training split holds every node; a missing other one is empty.
    train: _ListedOnUse = _ListedOnUse()  # noqa: RUF009, RUF100
    valid: NDArray[Any]
    test: NDArray[Any]
    #: For a collection of graphs, which `graph` holds side by side: each node's graph, and a row for each graph.
    graph_ids: NDArray[Any] | None
    graph_labels: NDArray[Any] | None

    __repr__ = summary

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"train": self.train}

    @staticmethod
    def open(
        folder: Path,
        updates: Path | None = None,
        *,
        read_only: bool = False,
        io_backend: str = "auto",
        direct_io: bool = True,
        merge_gap_bytes: int | None = None,
    ) -> "Dataset":
        """Maps the graph, the labels and the splits. The other arguments are those of the features' `DiskFeature`."""
        settings = DiskSettings(updates, read_only, io_backend, direct_io, merge_gap_bytes)
        native = _native.Dataset.open(path_text(folder), settings.native())
        features = None
        if native.features is not None:
            features = DiskFeature.__new__(DiskFeature)
            features._adopt(native.features, settings)
        ready = _native.Ready()
        labels, graph_ids, graph_labels = (
            None if part is None else mapped_view(Array(part, ready))
            for part in (native.labels, native.graph_ids, native.graph_labels)
        )
        valid, test = (mapped_view(Array(ids, ready)) for ids in (native.valid, native.test))
        return Dataset(
            Graph(native.graph, Kind.NUMPY, ready),
            features,
            None if features is None else native.features_path,
            labels,
            Array(native.train, ready),
            valid,
            test,
            graph_ids,
            graph_labels,
        )

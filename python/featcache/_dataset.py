import pathlib
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from featcache import _native
from featcache._arguments import path_text
from featcache._array import Array
from featcache._exchange import ArrayLike, Kind, mapped_view
from featcache._features import DiskFeature, DiskSettings, FileContents, Path
from featcache._graphs import Graph
from featcache._summary import summary


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A folder made by `featcache import` or `featcache generate`. Do not rewrite its files while it is open."""

    graph: Graph
    features: DiskFeature | None
    #: None unless the features are one .npy file.
    features_path: pathlib.Path | None
    labels: NDArray[Any] | None
    #: Node ids. A missing training split holds every node; a missing other one is empty.
    train: NDArray[Any]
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
            files, key, dtype, row_shape, offset = _native.features_of_dataset(path_text(folder))
            held = FileContents(key, dtype, row_shape, offset)
            features = DiskFeature._opened(native.features, settings, files, held)
        ready = _native.Ready()
        labels, graph_ids, graph_labels = (
            None if part is None else mapped_view(Array(part, ready))
            for part in (native.labels, native.graph_ids, native.graph_labels)
        )
        valid, test = (mapped_view(Array(ids, ready)) for ids in (native.valid, native.test))
        return Dataset(
            Graph(native.graph, Kind.NUMPY, ready),
            features,
            native.features_path if native.features_path.name else None,
            labels,
            Array(native.train, ready),  # type: ignore[arg-type]
            valid,
            test,
            graph_ids,
            graph_labels,
        )


def _train(dataset: Dataset) -> ArrayLike:
    stored = vars(dataset)
    if isinstance(stored["train"], Array):
        stored["train"] = mapped_view(stored["train"])
    return stored["train"]


# A missing training split takes memory once NumPy is given it, so that waits until the field is read.
Dataset.train = property(_train, lambda dataset, ids: vars(dataset).update(train=ids))  # type: ignore[assignment]

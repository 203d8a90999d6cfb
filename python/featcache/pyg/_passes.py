"""Passes over tables that have a row per node, with their results on the disk."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from featcache._features import DiskFeature, Feature, Future
from featcache._graphs import Graph
from featcache._out_of_core import RowWriter, propagate

#: A table, a piece at a time: ids on the host, and their rows. There is always a piece, if only an empty one.
Rows: TypeAlias = Iterator[tuple[Tensor, Tensor]]

#: Of a piece's values, so many copies are alive at once: the next piece, and the temporaries of a layer.
_COPIES_OF_A_PIECE = 16
#: Larger pieces would be no faster.
_MOST_PIECE_BYTES = 16 << 20


class Passes:
    """Results without a path of their own go to the folder. Rows are computed on the device, in the dtype."""

    def __init__(self, num_nodes: int, folder: str, memory: int, device: torch.device, dtype: torch.dtype) -> None:
        self.num_nodes, self.memory, self.device, self.dtype = num_nodes, memory, device, dtype
        self._folder = folder
        self._numbers = itertools.count()

    def rows_of(self, compute: Callable[..., Tensor], tables: Sequence[Feature], width: int) -> Rows:
        """`compute(ids, *rows)` of the same rows of each table. `width` is about that of its widest result."""
        row_bytes = (sum(table.row_shape[0] for table in tables) + width) * max(self.dtype.itemsize, 4)
        step = max(min(self.memory // _COPIES_OF_A_PIECE, _MOST_PIECE_BYTES) // max(row_bytes, 1), 1)

        def start_reading(first: int) -> tuple[Tensor, list[Future[Tensor]]]:
            ids = torch.arange(min(first, self.num_nodes), min(first + step, self.num_nodes), device="cpu")
            return ids, [table.read_async(ids) for table in tables]

        upcoming = start_reading(0)
        for first in range(0, max(self.num_nodes, 1), step):
            (ids, reads), upcoming = upcoming, start_reading(first + step)
            yield ids, compute(ids, *(read.wait().to(self.device, self.dtype) for read in reads))

    def write(self, rows: Rows, file: str | None = None) -> DiskFeature:
        path = self._new_path() if file is None else file
        first = next(rows)
        with RowWriter(path, self.num_nodes, first[1].shape[1:], first[1].dtype, memory=self.memory // 4) as out:
            for ids, piece in itertools.chain([first], rows):
                out.write(ids, piece)
        return DiskFeature(path)

    def propagate(self, graph: Graph, table: Feature, reduce: str, weights: Tensor | None = None) -> DiskFeature:
        dtype = "float64" if table.dtype == "float64" else "float32"
        # The rest is for what the passes before have left with the allocators.
        return propagate(graph, table, self._new_path(), reduce, weights, dtype=dtype, memory=self.memory * 3 // 4)

    def keep_only(self, tables: Sequence[Feature]) -> None:
        """Deletes the folder's other files."""
        kept = {os.path.basename(file) for table in tables for file in table._table.files}
        for name in set(os.listdir(self._folder)) - kept:
            os.remove(os.path.join(self._folder, name))

    def _new_path(self) -> str:
        return os.path.join(self._folder, f"{next(self._numbers)}.npy")

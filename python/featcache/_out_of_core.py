"""Writing tables that are larger than memory.

Each writes a .npy file that appears whole, and synced, or not at all. It then takes the place of any file at that path.
"""

import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from featcache import _native, errors
from featcache._arguments import DTypeLike, StreamLike, capacity_text, choice, dtype_name, path_text, shape_list
from featcache._exchange import ArrayLike, Call
from featcache._features import DiskFeature, DiskSettings, Feature, Path, native_feature
from featcache._graphs import Graph


class RowWriter:
    """Takes a table's rows in any order, within `memory` and a bit for each row. Any thread may call any method.

    The file appears when the writer is closed. A `with` block does that, and leaves no file if it ends in an error.
    """

    def __init__(
        self, file: Path, num_rows: int, row_shape: Sequence[int], dtype: DTypeLike, *, memory: int | str = "256MiB"
    ) -> None:
        self._is_open = False
        self._file, self._num_rows = path_text(file), operator.index(num_rows)
        self._native: _native.RowWriter | None = _native.RowWriter.create(
            self._file, self._num_rows, shape_list(row_shape), str(dtype_name(dtype)), capacity_text(memory)
        )
        self._is_open = True

    def write(self, ids: ArrayLike, rows: ArrayLike, *, stream: StreamLike = None) -> None:
        """Row ids[i] becomes rows[i], and the last write of a row wins. Both may lie on the host or on a device."""
        call = Call(stream, ids, rows)
        self._writer().write(call.ids(ids, self._num_rows), call.array(rows), call.stream)

    def close(self) -> None:
        """Makes the file appear. If a row was never written, that is a ValueError, and the writer stays open."""
        self._writer().close()
        self._is_open = False

    def _writer(self) -> _native.RowWriter:
        if self._native is None:
            raise errors.ValueError(f"the RowWriter has given {self._file} up, as its block ended in an error")
        return self._native

    def __enter__(self) -> "RowWriter":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            if self._is_open:
                self._native, self._is_open = None, False

    def __del__(self) -> None:
        if getattr(self, "_is_open", False):
            warnings.warn(
                f"a RowWriter was dropped before it was closed, so {self._file} was not written", stacklevel=2
            )

    def __repr__(self) -> str:
        return f"featcache.RowWriter({self._file!r}, num_rows={self._num_rows})"


@dataclass(frozen=True)
class QuantizeReport:
    """How the decoded elements differ from the originals."""

    max_error: float
    #: The root of the mean square, and the same as a share of the originals' own.
    rms_error: float
    relative_error: float
    #: Of a row as it is stored.
    row_bytes: int


def quantize(feature: Feature, file: Path, codec: str, *, memory: int | str = "256MiB") -> QuantizeReport:
    """Writes a table of floats as "int8", "int4" or "float8" rows, which `DiskFeature(file)` reads as float32.

    A row with a value that the codec cannot hold, such as NaN or infinity, is a ValueError that names it.
    """
    return QuantizeReport(
        *_native.quantize(native_feature(feature), path_text(file), str(codec), capacity_text(memory))
    )


def propagate(
    graph: Graph,
    feature: Feature,
    file: Path,
    reduce: str = "sum",
    weights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
    memory: int | str = "1GiB",
    stream: StreamLike = None,
) -> DiskFeature:
    """`spmm` of a whole graph, from any feature to a file, within `memory` beyond the graph and the weights.

    It reads the feature once for each share of the result that fits the memory, and computes on the CPU.
    """
    call = Call(stream, graph, weights)
    native = _native.propagate(
        call.held(graph, Graph),
        native_feature(feature),
        path_text(file),
        choice(_native.Reduce, reduce, "reduce"),
        call.maybe_values(weights),
        dtype_name(dtype),
        capacity_text(memory),
        call.stream,
    )
    return DiskFeature._opened(native, DiskSettings())

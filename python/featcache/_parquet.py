"""Writes a Parquet file to standard output as CSV, with one line for each row. `featcache import` runs it."""

import sys
from functools import reduce
from typing import Any

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet
except ImportError:
    sys.exit("pyarrow is missing; pip install 'featcache[parquet]'")

_ROWS_AT_A_TIME = 4096
#: The importer knows how this starts.
_UNREADABLE = "<unreadable: {}>"


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _name_of(value: Any) -> str | None:
    """Ids are often stored as bytes: those of a text, or of a hash."""
    if not isinstance(value, bytes):
        return None if value is None else str(value)
    text = value.decode("utf-8", "surrogateescape")
    return text if text.isprintable() else value.hex()


def _as_text(values: Any) -> Any:
    """A column that has no such form gets a mark, which is an error only where the column is used."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values.cast(pa.float64()) if pa.types.is_float16(kind) else values
    if pa.types.is_dictionary(kind):
        return _as_text(values.dictionary_decode())
    if "binary" in str(kind).split("<")[0] or str(kind) == "extension<arrow.uuid>":
        return pa.array(map(_name_of, values.to_pylist()), pa.string())
    try:
        return pc.replace_substring_regex(values.cast(pa.string()), r"[\r\n\x00]", r"\\n")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.repeat(_UNREADABLE.format(_name_of(str(kind).encode())), len(values))


def _parts(lists: Any, width: int) -> list[Any]:
    """A column for each place in the lists."""
    lengths = pc.list_value_length(lists)
    is_odd = pc.fill_null(pc.not_equal(lengths, width), False)
    whole = pc.if_else(is_odd, pa.scalar(None, lists.type), lists)
    parts = [_as_text(pc.list_element(whole, place)) for place in range(width)]
    if pc.any(is_odd).as_py():
        parts[0] = pc.if_else(is_odd, _UNREADABLE.format(f"a list without {width} entries"), parts[0].cast(pa.string()))
    return parts


def _list_widths(file: Any) -> dict[str, int]:
    """By column: the length of its first list that has any entries."""
    widths = {}
    for field in file.schema_arrow:
        for batch in file.iter_batches(_ROWS_AT_A_TIME, columns=[field.name]) if _is_list(field.type) else ():
            if length := next(filter(None, pc.list_value_length(batch[0]).to_pylist()), 0):
                widths[field.name] = length
                break
    return widths


def _write(columns: list[Any]) -> None:
    table = pa.Table.from_arrays(columns, names=[""] * len(columns))
    pyarrow.csv.write_csv(table, sys.stdout.buffer, pyarrow.csv.WriteOptions(include_header=False))


def _is_named_range(index: Any, num_rows: int) -> bool:
    """A table that was cut or joined outside pandas keeps a range that no longer fits it, which pandas ignores too."""
    if not isinstance(index, dict) or index["name"] is None:
        return False
    return len(range(index["start"], index["stop"], index["step"])) == num_rows


def _convert(path: str) -> None:
    with open(path, "rb") as opened:
        # With pre_buffer, pyarrow keeps all that it has read until the file is closed.
        file = pyarrow.parquet.ParquetFile(
            opened, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        widths = _list_widths(file)
        # pandas' index comes first, as in its CSV. A range is stored only as its ends, and without a name says nothing.
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = {part["name"]: part for part in index if _is_named_range(part, file.metadata.num_rows)}
        order = sorted(enumerate(file.schema_arrow.names), key=lambda column: column[1] not in index)
        names = [*map(str, ranges), *(name for _, name in order for _ in range(widths.get(name, 1)))]
        _write([_as_text(pa.array(["" if name == "__index_level_0__" else name])) for name in names])
        done = 0
        for batch in file.iter_batches(_ROWS_AT_A_TIME):
            rows, done = range(done, done + len(batch)), done + len(batch)
            columns = [pa.array([part["start"] + row * part["step"] for row in rows]) for part in ranges.values()]
            for at, name in order:
                columns += _parts(batch[at], widths[name]) if name in widths else [_as_text(batch[at])]
            # A line with nothing in it would not count as a row.
            texts = [pc.equal(own, "") if pa.types.is_string(own.type) else pc.is_null(own) for own in columns]
            is_blank = reduce(pc.and_, (pc.fill_null(blank, True) for blank in texts))
            if pc.any(is_blank).as_py():
                columns[0] = pc.if_else(is_blank, r"\N", columns[0].cast(pa.string()))
            _write(columns)
    sys.stdout.flush()


def main() -> None:
    try:
        _convert(sys.argv[1])
    except (OSError, pa.ArrowException) as error:
        sys.exit(" ".join(str(error).split()))

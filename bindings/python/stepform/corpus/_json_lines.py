"""JSON Lines, with a frame on each line, parsed by pyarrow."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from stepform._core import END_COLUMNS, DataError
from stepform._system.json_files import Json, parse_json
from stepform.corpus._contract import FileReader, Part, Request, started
from stepform.corpus._faults import naming
from stepform.corpus._pickles import flattened, holds_numbers
from stepform.corpus._structs import with_fields

if TYPE_CHECKING:
    import pyarrow as pa

_BLOCK_CHARACTERS = 1 << 21


class JsonLinesReader(FileReader):
    """Parses only the wanted keys, so the others may hold anything. Nested keys join with dots."""

    file_kind, suffixes, _reads_by_column = "JSON Lines", (".jsonl", ".ndjson"), True

    def read(self, path: Path, request: Request) -> Iterator[Part]:
        return started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        import pyarrow as pa
        from pyarrow import json

        options = None
        with naming(path, request.name, self.file_kind):
            for first, lines in _blocks(path):
                if options is None:
                    samples = _samples(lines, first, request.name)
                    columns = request.select(
                        [*dict.fromkeys(c for s in samples for c in flattened(s))]
                    )
                    schema = pa.unify_schemas([pa.schema(_fields(s, columns)) for s in samples])
                    options = json.ParseOptions(schema, unexpected_field_behavior="ignore")
                text = "".join(lines).encode()
                try:
                    rows = json.read_json(
                        pa.BufferReader(text), json.ReadOptions(False, len(text)), options
                    )
                except pa.ArrowInvalid:  # It does not count blank lines, or earlier blocks.
                    for number, line in enumerate(lines, first):
                        _parsed(line, number, request.name)
                    raise
                yield _with_flags(with_fields(rows, columns))

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        for first, lines in _blocks(path):
            values = flattened(_samples(lines, first, name)[0])
            return [column for column, value in values.items() if holds_numbers(value)]
        return None


def _blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Some lines at a time, with the number of the first. Text need not be valid to be skipped."""
    first = 1
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while lines := file.readlines(_BLOCK_CHARACTERS):
            if not all(map(str.isspace, lines)):
                yield first, lines
            first += len(lines)


def _parsed(line: str, number: int, name: str) -> dict[str, Json]:
    record = parse_json(line.strip().encode() or b"{}", f"{name}, line {number}")
    if not isinstance(record, dict):
        raise DataError(f"{name}, line {number}: this is not a JSON object, as each line must be")
    return record


def _samples(lines: list[str], first: int, name: str) -> list[dict[str, Json]]:
    """The first line with each number of keys, which shows keys that only some lines have."""
    places: dict[int, int] = {}
    for place, line in enumerate(lines):
        if not line.isspace():
            places.setdefault(line.count('":'), place)
    return [_parsed(lines[place], first + place, name) for place in places.values()]


def _with_flags(rows: "pa.Table") -> "pa.Table":
    """A line that has no `done` is not done."""
    for place, (name, values) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        if name in END_COLUMNS and values.null_count and values.type in ("bool", "double"):
            rows = rows.set_column(place, name, values.cast("bool").fill_null(False))
    return rows


def _fields(record: Json, wanted: Collection[str], above: str = "") -> "Iterator[pa.Field]":
    import pyarrow as pa

    for key, value in record.items():
        if isinstance(value, dict):
            if inner := list(_fields(value, wanted, f"{above}{key}.")):
                yield pa.field(key, pa.struct(inner))
        elif above + key in wanted:
            yield pa.field(key, _type_of(value))


def _type_of(value: Json) -> "pa.DataType":
    """A column that starts with 0 may go on with 0.5, so numbers are floats if those are exact."""
    import pyarrow as pa

    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else 0))
    if isinstance(value, bool | str) or (isinstance(value, int) and 2**53 < abs(value) < 2**63):
        return pa.scalar(value).type
    return pa.float64()

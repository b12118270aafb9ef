"""JSON Lines, with a frame on each line, parsed by pyarrow."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from stepform._core import BEGIN_COLUMNS, END_COLUMNS, DataError, is_optional
from stepform._system.json_files import Json, parse_json
from stepform.corpus._contract import Part, Reader, Request
from stepform.corpus._pickles import flattened, holds_numbers
from stepform.corpus._readers import naming, started, with_fields

if TYPE_CHECKING:
    import pyarrow as pa

_BLOCK_CHARACTERS = 1 << 21
_FLAGS = [*END_COLUMNS, *BEGIN_COLUMNS]
_FLAG = re.compile(f'"({"|".join(map(re.escape, _FLAGS))})"')


class JsonLinesReader(Reader):
    """Parses only the wanted keys, so the others may hold anything. Nested keys join with dots."""

    file_kind, _reads_by_column = "JSON Lines", True

    def read(self, path: Path, request: Request) -> Iterator[Part]:
        return started(self._parts(path, request))

    def _parts(self, path: Path, request: Request) -> Iterator[Part]:
        import pyarrow as pa

        samples: dict[object, dict[str, Json]] = {}
        as_text: set[str] = set()
        with naming(path, request.name, self.file_kind):
            for first, lines in _blocks(path):
                if _add_samples(samples, lines, first, request.name):
                    keys = (key for sample in samples.values() for key in flattened(sample))
                    columns = request.select([*dict.fromkeys(keys)])
                    schema = _schema(samples.values(), columns, as_text)
                try:
                    rows = _table("".join(lines), schema)
                except pa.ArrowInvalid:
                    records = _records(lines, first, request.name)
                    known = [*samples.values(), *(record for _, record in records.values())]
                    as_text |= _mixed_labels(known, columns, request)
                    schema = _schema(samples.values(), columns, as_text)
                    rows = _table_by_line(records, schema, as_text)
                yield _with_flags(with_fields(rows, columns))

    def _numeric_columns(self, path: Path, name: str) -> list[str] | None:
        for first, lines in _blocks(path):
            number, line = next(own for own in enumerate(lines, first) if not own[1].isspace())
            values = flattened(_parsed(line, f"{name}, line {number}"))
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


def _parsed(line: str, place: str) -> dict[str, Json]:
    if not isinstance(record := parse_json(line.strip().encode(), place), dict):
        raise DataError(f"{place}: this is not a JSON object, as each line must be")
    return record


def _add_samples(samples: dict[object, Json], lines: list[str], first: int, name: str) -> bool:
    """Parses the first line of each form, since some keys are only on some lines. Any new ones?"""
    count = len(samples)
    for number, line in enumerate(lines, first):
        form = (line.count('":'), line.count("null"), *_FLAG.findall(line))
        if form not in samples and not line.isspace():
            samples[form] = _parsed(line, f"{name}, line {number}")
    return len(samples) > count


def _records(lines: list[str], first: int, name: str) -> dict[str, tuple[str, Json]]:
    """Each line and what it holds, by its place."""
    placed = {f"{name}, line {number}": line for number, line in enumerate(lines, first)}
    return {
        place: (line, _parsed(line, place)) for place, line in placed.items() if not line.isspace()
    }


def _mixed_labels(records: list[Json], columns: list[str], request: Request) -> set[str]:
    """Keys such as `trial_id`, which nobody asked for, if their values are of several types."""
    needed = {*_FLAGS, "timestamp", *request.required}
    unasked = [key for key in columns if key not in needed and is_optional(key, request._named)]
    return {
        key
        for key in unasked
        if len({_type_of(record[key]) for record in records if record.get(key) is not None}) > 1
    }


def _with_text(record: Json, keys: set[str]) -> Json:
    return record | {key: str(record[key]) for key in keys if record.get(key) is not None}


def _schema(samples: Iterable[Json], columns: list[str], as_text: set[str]) -> "pa.Schema":
    """A key has the type of its first value that is not null."""
    import pyarrow as pa

    schema = pa.schema([])
    for sample in samples:
        with suppress(pa.ArrowException):  # Reading names the line of another type.
            fields = _fields(_with_text(sample, as_text), columns)
            schema = pa.unify_schemas([schema, pa.schema(fields)])
    return schema


def _table(text: str, schema: "pa.Schema") -> "pa.Table":
    import pyarrow as pa
    from pyarrow import json

    options = json.ParseOptions(schema, unexpected_field_behavior="ignore")
    buffer = pa.py_buffer(text.encode())
    return json.read_json(pa.BufferReader(buffer), json.ReadOptions(False, buffer.size), options)


def _table_by_line(
    records: dict[str, tuple[str, Json]], schema: "pa.Schema", as_text: set[str]
) -> "pa.Table":
    """Python's parser takes the NaN that Python writes, and lets a fault be placed by its line."""
    import pyarrow as pa

    kind, rows = pa.struct(schema), []
    for place, (line, record) in records.items():
        try:
            rows.append(pa.scalar(_with_text(record, as_text), kind))
        except (pa.ArrowException, OverflowError) as error:
            reason = str(error)
            try:
                _table(line, pa.schema([field for field in schema if field.name not in as_text]))
            except pa.ArrowInvalid as own:  # This names the key.
                reason = str(own).removesuffix(" in row 0")
            raise DataError(f"{place}: {reason}") from None
    return pa.Table.from_struct_array(pa.array(rows, kind))


def _with_flags(rows: "pa.Table") -> "pa.Table":
    """A line that has no `done` is not done."""
    for place, (name, values) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        if name in _FLAGS and values.null_count and values.type in ("bool", "double"):
            rows = rows.set_column(place, name, values.cast("double").fill_null(0))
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
        return pa.list_(_type_of(next((item for item in value if item is not None), 0)))
    is_long = isinstance(value, int) and 2**53 < abs(value) < 2**63
    if value is None or isinstance(value, bool | str) or is_long:
        return pa.scalar(value).type
    return pa.float64()

"""The fields of struct columns, as columns of their own, named with dots."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from stepform.corpus._contract import Table

if TYPE_CHECKING:
    import pyarrow as pa


def column_names(schema: "pa.Schema") -> list[str]:
    """A column comes before a field of its name."""
    import pyarrow as pa

    names: list[str] = schema.names
    if pa.StructType not in map(type, schema.types):
        return names
    return names + [name for name in column_types(schema) if name not in names]


def column_types(schema: "pa.Schema") -> "dict[str, pa.DataType]":
    import pyarrow as pa

    types: dict[str, pa.DataType] = {}
    level = list(schema)
    while level:
        types |= {field.name: field.type for field in level if field.name not in types}
        level = [
            part for field in level if pa.types.is_struct(field.type) for part in field.flatten()
        ]
    return types


def with_fields(rows: Table, names: Iterable[str]) -> Table:
    """The rows, with a column for each of `names` that is a field of one of their structs."""
    import pyarrow as pa

    if missing := set(names).difference(rows.column_names):
        rows = pa.table(rows)
        for name, values in _fields(rows):
            if name in missing:
                missing.remove(name)
                rows = rows.append_column(name, values)
    return rows


def _fields(rows: "pa.Table") -> "Iterator[tuple[str, pa.ChunkedArray]]":
    while (flat := rows.flatten()).schema != rows.schema:
        rows = flat
        yield from zip(rows.column_names, rows.columns, strict=True)

"""Arrow's columns: made from arrays, and from the fields of structs, which are named with dots."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepform.corpus._contract import Table

if TYPE_CHECKING:
    import pyarrow as pa


Values: TypeAlias = NDArray[np.generic]


def batch_of(columns: Mapping[str, Values], rows: int) -> "pa.RecordBatch":
    """Shares the memory of dense arrays of numbers. `pa.array` would import pandas."""
    import pyarrow as pa

    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    arrays = []
    for values in columns.values():
        kind = pa.uint8() if values.dtype == bool else pa.from_numpy_dtype(values.dtype)
        array = pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values)])
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, list(columns))


class FieldName(str):
    """The name of a struct's field, which is a default column only for want of a real one."""

    holds_numbers = False


def is_numeric(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    while hasattr(kind, "storage_type") or hasattr(kind, "value_type"):
        kind = kind.storage_type if hasattr(kind, "storage_type") else kind.value_type
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def column_names(schema: "pa.Schema") -> list[str]:
    """A column comes before a field of its name."""
    import pyarrow as pa

    names: list[str] = schema.names
    if pa.StructType not in map(type, schema.types):
        return names
    for name, kind in column_types(schema).items():
        if name not in names:
            names.append(field := FieldName(name))
            field.holds_numbers = is_numeric(kind)
    return names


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


def numeric_columns(schema: "pa.Schema") -> list[str]:
    """With those of only nulls, whose writer could not tell their type."""
    return [name for name, kind in column_types(schema).items() if is_numeric(kind)]


def with_fields(rows: Table, names: Iterable[str]) -> Table:
    """The rows, with a column for each of `names` that is a field of one of their structs."""
    import pyarrow as pa

    if not (missing := set(names).difference(rows.column_names)):
        return rows
    rows = level = pa.table(rows)
    while (flat := level.flatten()).schema != level.schema:
        level = flat
        for name, values in zip(level.column_names, level.columns, strict=True):
            if name in missing:
                missing.remove(name)
                rows = rows.append_column(name, values)
    return rows

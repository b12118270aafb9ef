"""The statistics of a LeRobot normalizer: tensors named FEATURE.STAT."""

from pathlib import Path

import numpy as np

from stepform._arguments import Floats
from stepform._core import DataError
from stepform._norm_stats import NormStats

SUFFIX = ".safetensors"
# Statistics take kilobytes, so anything larger is a model's weights.
MAX_BYTES = 64 << 20
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4"}


def read(file: Path) -> dict[str, NormStats]:
    try:
        import safetensors
    except ImportError:
        raise ImportError(
            f"{file}: a LeRobot checkpoint needs the 'safetensors' extra, which has safetensors"
        ) from None
    if file.stat().st_size > MAX_BYTES:
        raise DataError(f"{file}: this is over {MAX_BYTES >> 20} MiB, so it is not a normalizer's")
    try:
        tensors = safetensors.deserialize(file.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise DataError(f"{file}: this is not a whole safetensors file: {error}") from None
    fields: dict[str, dict[str, Floats]] = {}
    for name, tensor in sorted(tensors):
        key, _, field = name.rpartition(".")
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in _DTYPES:
            values = np.frombuffer(tensor["data"], _DTYPES[tensor["dtype"]])
        else:
            raise DataError(f"{file}: tensor '{name}' has dtype {tensor['dtype']}")
        fields.setdefault(key, {})[field] = values.astype(np.float64).reshape(tensor["shape"])
    stats = {key: NormStats(**some) for key, some in fields.items()}
    for key, value in stats.items():
        value._column = key
    return stats

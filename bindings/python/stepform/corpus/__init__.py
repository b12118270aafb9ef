"""Corpora: where a dataset's files are, what opens them, and how their rows become frames.

Nothing here knows of the runner, which takes any `Corpus` wherever it takes a path.
"""

from stepform.corpus._builtin import (
    FileCorpus,
    Hdf5Corpus,
    JsonLinesCorpus,
    LeRobotCorpus,
    ParquetCorpus,
    PickleCorpus,
    ZarrCorpus,
)
from stepform.corpus._contract import GAP, NEXT_EPISODE, Corpus, Reader, Request, Summary, Unit
from stepform.corpus._json_lines import JsonLinesReader
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader
from stepform.corpus._recordings import Hdf5Reader, NpzReader
from stepform.corpus._zarr import ZarrReader

__all__ = [
    "GAP",
    "NEXT_EPISODE",
    "Corpus",
    "FileCorpus",
    "Hdf5Corpus",
    "Hdf5Reader",
    "JsonLinesCorpus",
    "JsonLinesReader",
    "LeRobotCorpus",
    "NpzReader",
    "ParquetCorpus",
    "ParquetReader",
    "PickleCorpus",
    "PickleReader",
    "Reader",
    "Request",
    "Summary",
    "Unit",
    "ZarrCorpus",
    "ZarrReader",
]

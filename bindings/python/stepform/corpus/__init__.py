"""Corpora: where a dataset's files are, what opens them, and how their rows become frames.

Nothing here knows of the runner, which takes any `Corpus` wherever it takes a path.
"""

from stepform.corpus._builtin import FileCorpus, LeRobotCorpus, ParquetCorpus, PickleCorpus
from stepform.corpus._contract import NEXT_EPISODE, Corpus, Reader, Request, Summary, Unit
from stepform.corpus._parquet import ParquetReader
from stepform.corpus._pickles import PickleReader

__all__ = [
    "NEXT_EPISODE",
    "Corpus",
    "FileCorpus",
    "LeRobotCorpus",
    "ParquetCorpus",
    "ParquetReader",
    "PickleCorpus",
    "PickleReader",
    "Reader",
    "Request",
    "Summary",
    "Unit",
]

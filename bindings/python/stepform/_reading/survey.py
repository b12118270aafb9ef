"""A look at every file before the real work: which episodes it holds, and whether it is bad.

It lets a run be divided into shards of whole episodes, stop at a row budget, and leave a bad file
out whole. Without `validate` it decodes only `episode_index`.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepform import _core
from stepform._reading.decode import Decoder, Select, has_adapter, wanted_columns
from stepform._reading.sources import File
from stepform.corpus import NEXT_EPISODE, ParquetReader, Summary

_KEYS = ("episode_index", "frame_index")


@dataclass
class Finding:
    """What one file holds, in plain values, which a resume folder stores."""

    # (episode, rows) as stored. Without episode_index, episodes count from the file's first.
    runs: list[list[int]] = field(default_factory=list)
    numbered: bool = False
    places: int = 1  # The episode numbers that a file without episode_index takes up.
    values_per_frame: int = 0
    malformed: int = 0
    declined: int = 0
    error: str | None = None


def examine(file: File, options: _core.ReadOptions, validate: bool) -> Finding:
    """With `validate`, the values are converted too, and a bad file gives an `error`."""
    try:
        return _examine(file, options, validate)
    except (_core.DataError, OSError) as error:
        if not validate:
            raise
        return Finding(error=str(error))


def _episode_index_only(select: Select) -> Select:
    def narrowed(available: list[str], name: str) -> list[str]:
        select(available, name)
        return ["episode_index"] if "episode_index" in available else []

    return narrowed


def _examine(file: File, options: _core.ReadOptions, validate: bool) -> Finding:
    import pyarrow as pa

    select = wanted_columns(options)
    by_column = isinstance(file.corpus.reader_for(file.unit), ParquetReader)
    if not validate and by_column and not has_adapter(file.corpus) and not file.corpus.required:
        select = _episode_index_only(select)
    finding, keys, row = Finding(), [], 0
    for piece in Decoder(select).decode([file]):
        part: Any
        for part in piece.parts:
            if part is NEXT_EPISODE:
                finding.places += 1
            elif part.num_rows > 0:
                if validate:
                    finding.values_per_frame = _convert(
                        part, file, row, options, finding.values_per_frame
                    )
                row += part.num_rows
                finding.numbered = "episode_index" in part.column_names
                if finding.numbered:
                    keys.append(pa.table(part.select([k for k in _KEYS if k in part.column_names])))
                else:
                    finding.runs.append([finding.places - 1, part.num_rows])
        finding.malformed += piece.counts.malformed if piece.counts else 0
        finding.declined += piece.counts.declined if piece.counts else 0
    if keys:
        finding.runs = _runs(pa.concat_tables(keys, promote_options="permissive"), file)
    return finding


def _convert(rows: Any, file: File, first_row: int, options: _core.ReadOptions, width: int) -> int:
    reader = _core.EpisodeReader(options)
    reader.begin_source(file.unit.name, 0, 0)
    reader.skip(first_row)
    reader.append(rows)
    if width not in (0, reader.values_per_frame):
        raise _core.DataError(f"{file.unit.name}, row {first_row}: the rows change in width")
    return reader.values_per_frame


def _runs(keys: Any, file: File) -> list[list[int]]:
    reader = _core.EpisodeReader(_core.ReadOptions(["episode_index"], [], None, -1, False))
    reader.begin_source(file.unit.name, 0, 0)
    reader.append(keys)
    reader.finish()  # Refuses keys that are null or not whole, and frames that repeat.
    episodes = np.asarray(keys["episode_index"])
    episodes = (np.concatenate(episodes) if episodes.dtype == object else episodes).astype(np.int64)
    starts = np.flatnonzero(np.r_[True, episodes[1:] != episodes[:-1]])
    runs: list[list[int]] = np.c_[episodes[starts], np.diff(starts, append=len(episodes))].tolist()
    return runs


@dataclass
class Survey:
    files: list[File] = field(default_factory=list)  # Those to read, with `number` and `rows` set.
    # By (dataset, episode): its frames, and the files that hold them.
    frames: dict[tuple[int, int], int] = field(default_factory=lambda: defaultdict(int))
    holders: dict[tuple[int, int], list[int]] = field(default_factory=lambda: defaultdict(list))
    summary: Summary = field(default_factory=Summary)
    findings: list[Finding] = field(default_factory=list)


def assemble(
    files: list[File],
    findings: Iterable[Finding],
    episodes: list[int] | None,
    max_frames: int | None,
) -> Survey:
    """Takes the findings in order, and no more of them than `max_frames` needs."""
    survey = Survey()
    summary, wanted = survey.summary, None if episodes is None else set(episodes)
    next_number: Counter[int] = Counter()
    widths: Counter[int] = Counter()
    if max_frames is None:
        findings = list(findings)
        widths.update(finding.values_per_frame for finding in findings if finding.values_per_frame)

    for file, finding in zip(files, findings, strict=True):
        survey.findings.append(finding)
        first = next_number[file.dataset]
        next_number[file.dataset] += finding.places
        error = finding.error
        if (
            values := finding.values_per_frame
        ):  # Most files decide the width, or under a budget the first.
            widths = widths or Counter([values])
            if values != (usual := widths.most_common(1)[0][0]):
                error = f"{file.unit.name}: frames have {values} values, and {usual} elsewhere"
        if error is not None:
            summary.skipped[file.unit.name] = error
            continue
        summary.units += 1
        summary.malformed += finding.malformed
        summary.declined += finding.declined

        rows = 0
        for episode, count in finding.runs:
            key = file.dataset, episode if finding.numbered else first + episode
            if summary.frames != max_frames and (wanted is None or key[1] in wanted):
                count = count if max_frames is None else min(count, max_frames - summary.frames)
                summary.frames += count
                survey.frames[key] += count
                if survey.holders[key][-1:] != [len(survey.files)]:
                    survey.holders[key].append(len(survey.files))
            rows += count
            if summary.frames == max_frames:
                break
        survey.files.append(dataclasses.replace(file, number=first, rows=rows))
        if summary.frames == max_frames:
            return survey

    missing = (wanted or set()).difference(episode for _, episode in survey.frames)
    if missing and not summary.skipped:
        raise _core.DataError(
            f"episode {min(missing)} was asked for, but the data has no such episode"
        )
    return survey

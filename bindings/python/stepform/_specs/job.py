"""A job, described once: its columns, its chunk and the model's view of it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepform._specs.chunk import ChunkSpec
from stepform._specs.model_view import ModelView
from stepform._specs.reading import ColumnSpec

_Spec = TypeVar("_Spec")


def spec_from(kind: type[_Spec], options: Mapping[str, object]) -> _Spec:
    """The frozen value whose fields are among these options. Absent ones take their defaults."""
    make: Any = kind
    names = {part.name for part in dataclasses.fields(make)}
    spec: _Spec = make(**{name: value for name, value in options.items() if name in names})
    return spec


@dataclass(frozen=True)
class JobSpec:
    columns: ColumnSpec = field(default_factory=ColumnSpec)
    chunk: ChunkSpec = field(default_factory=ChunkSpec)
    view: ModelView = field(default_factory=ModelView)

    @classmethod
    def of(cls, options: Mapping[str, object]) -> "JobSpec":
        """From flat options, such as keywords, flags or a file's."""
        return cls(
            spec_from(ColumnSpec, options),
            spec_from(ChunkSpec, options),
            spec_from(ModelView, options),
        )

    @property
    def options(self) -> dict[str, object]:
        return vars(self.columns) | vars(self.chunk) | vars(self.view)

    def changed(self, **options: object) -> "JobSpec":
        return self.of(self.options | options)

    def differences(self, recorded: "JobSpec") -> list[str]:
        """The options in which this contradicts the recorded job. Unknown columns do not."""
        columns = [
            name
            for name, mine in vars(self.columns).items()
            if None not in (mine, theirs := vars(recorded.columns)[name]) and mine != theirs
        ]
        chunk = self.chunk.differences(recorded.chunk)
        return columns + chunk + self.view.differences(recorded.view)


JOB_OPTIONS = tuple(JobSpec().options)

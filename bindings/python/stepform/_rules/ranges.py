"""Cells whose quantiles miss all of their motion, as a rarely used gripper's do."""

import copy
from collections.abc import Iterator

from stepform import _core
from stepform._arguments import Role
from stepform._core import DataError
from stepform._messages import option, setting
from stepform._normalizer import Normalizer
from stepform._options import Options
from stepform._stats import NormStats, RoleStats, native_fields


def with_rare_ranges(exact: NormStats, role: Role, options: Options, chunk: Options) -> NormStats:
    """A chunk's statistics, in which under mode "quantile" such cells have their min and max."""
    stats, parts = copy.copy(exact), chunk.native.parts(role)
    vars(stats).update(_core.rare_ranges(native_fields(exact), options.native, role, parts))
    return stats


def check_ranges(stats: RoleStats, made_with: Options, options: Options) -> None:
    """Refuses mode "quantile" on such a cell's exact quantiles, made for another mode.

    They cannot be widened here, since a policy may have been trained on them already.
    """
    for role in stats.origin.parts if stats.record.frames else ():  # Else another tool made them.
        if made_with.track(role).mode != "quantile":
            fields = native_fields(stats[role])
            for dimension in _core.missed_dimensions(fields, options.native, role):
                raise DataError(
                    f"{stats.origin.name}: dimension {dimension} of the {role} moves so rarely "
                    "that its quantiles miss it, and these statistics were made for another mode: "
                    f"fit again with {setting('mode', 'quantile')}, or give {option('clip')}"
                )


def check_normalizer(normalizer: Normalizer, chunk: Options, role: Role) -> None:
    """The same for a Chunker's normalizer, if `compute_stats` made its statistics."""

    def missed(own: Normalizer) -> Iterator[int]:
        if own._made_of is not None:
            first, flags, other = own._made_of
            yield from (d for d in missed(first) if not any(flags[d : d + 1]))
            yield from (d for d in missed(other) if any(flags[d : d + 1]))
        elif own._of_recipe is None and (own._stats._chunk or own._stats._joints):
            options = chunk.changed(**own._options, state_mask=own._options["mask"])
            yield from _core.missed_dimensions(native_fields(own._stats), options.native, role)

    for dimension in missed(normalizer):
        raise DataError(
            f"dimension {dimension} of the {role} moves so rarely that its quantiles miss it: use "
            "Recipe(mode='quantile').fit, which gives it its min and max, or give the Normalizer "
            "clip or mask"
        )

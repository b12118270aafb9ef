"""Refuses options that contradict what a dataset's metadata says of its columns."""

import re

from stepform._layout import Layout
from stepform._messages import option, refuse, setting
from stepform._options import Options
from stepform._relative import POSITION_WIDTH, Pose

_ROTATION = re.compile(r"quat|euler|rpy|orientation|(^|[_.])rot(ation|vec|$|[_.])", re.IGNORECASE)


def check_columns(layout: Layout, options: Options, place: str = "") -> None:
    prefix = f"{place}: " if place else ""
    relative = {d for item in options.relative if item._state_span for d in item._span}
    relative.update(options.pairs)
    for group, span in layout.group_spans("actions"):
        if not group.is_absolute and relative.intersection(span):
            problem = (
                f'{prefix}meta/modality.json has "absolute": false for group {group.name!r}, so it '
                f"is a delta already: leave it out of {option('delta')} and {option('relative')}"
            )
            refuse("delta", problem, options.accept)
    named = {span: column.name for column, span in layout.column_spans("actions")}
    named |= {span: group.name for group, span in layout.group_spans("actions")}
    rotations = {
        s: name for s, name in named.items() if len(s) in (3, 4) and _ROTATION.search(name)
    }
    for pose in (item for item in options.relative if isinstance(item, Pose)):
        own = pose._span[POSITION_WIDTH:]
        for span, name in rotations.items():
            if span.start == pose.at:
                fault = f"its position lies in {name!r}: name the position's column first"
            elif span.start == own.start and span != own:
                fault = f"its form has {len(own)} values, and {name!r} has {len(span)}: give that"
                fault += " column's form"
            else:
                continue
            refuse("rotation", f"{prefix}{setting('relative', (pose,))}: {fault}", options.accept)

"""GR00T's joint groups, from meta/modality.json, for its relative statistics."""

import re
from dataclasses import dataclass
from typing import Any

from stepform._core import MAX_WIDTH, DataError
from stepform.corpus import Corpus

# Datasets often leave `rotation_type` out, and GR00T then takes the kind from the trainer's config.
_POSE_NAME = re.compile(
    r"(^|[_.])(eef?|end_effector|cartesian|pose|orientation|rot\d*d?|rotation|rotvec|quat|quaternion"
    r"|euler|rpy|axis_angle)($|[_.])|^(roll|pitch|yaw|r[xyzw])$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class JointGroup:
    name: str
    actions: range
    state: range


def _span(group: Any, where: str, default_column: str, columns: list[str]) -> range | None:
    """None for a group that lies in a column other than the one that is read."""
    try:
        span = range(group["start"], group["end"])
    except (LookupError, TypeError):
        raise DataError(f"{where} needs a whole start and end") from None
    if not 0 <= span.start < span.stop <= MAX_WIDTH:
        raise DataError(f"{where} cannot run from {span.start} to {span.stop}")
    return span if [group.get("original_key") or default_column] == columns else None


def relative_groups(
    corpus: Corpus, columns: dict[str, list[str]], delta: list[bool] | None
) -> list[JointGroup]:
    """The action groups that `delta` covers, or all, each with the state group of its name."""
    file = f"{corpus.label}/meta/modality.json"
    modality = corpus.metadata("modality.json")
    if not isinstance(modality, dict) or not all(
        isinstance(modality.get(part), dict) for part in ("action", "state")
    ):
        raise DataError(f"{file}: this is missing, or has no 'action' and 'state' groups")
    chosen = None if delta is None else {d for d, is_delta in enumerate(delta) if is_delta}

    groups = []
    for name, action in modality["action"].items():
        where = f"{file}: group '{name}'"
        span = _span(action, where, "action", columns["actions"])
        if span is None or (chosen is not None and chosen.isdisjoint(span)):
            continue
        if chosen is not None and not chosen.issuperset(span):
            raise DataError(
                f"{where} is dimensions {span[0]}-{span[-1]}, and --delta has only part"
            )
        state = modality["state"].get(name)
        rotates = any(isinstance(g, dict) and g.get("rotation_type") for g in (action, state))
        if rotates or _POSE_NAME.search(name):
            raise DataError(
                f"{where} is a pose, whose relative actions need pose arithmetic and not a "
                "subtraction: choose the joint groups with --delta"
            )
        state_span = state and _span(state, where, "observation.state", columns["state"])
        if not state_span or len(state_span) != len(span):
            raise DataError(f"{where} has no state group of its name and width to be relative to")
        groups.append(JointGroup(name, span, state_span))

    if stray := (chosen or set()).difference(*(group.actions for group in groups)):
        raise DataError(f"{file}: no action group has dimension {min(stray)}")
    if not groups:
        raise DataError(f"{file}: no action group lies in column {', '.join(columns['actions'])}")
    return groups

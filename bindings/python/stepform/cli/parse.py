"""What a flag's text means. argparse names these functions in its errors."""

import argparse
import re
from collections.abc import Callable, Mapping
from typing import Any

from stepform import _core
from stepform._relative import Angle, Pose

_MOST_NUMBERS = 10_000_000


def numbers(text: str) -> list[int]:
    """Parse "0-5,7,9-12", whose ranges include both ends."""
    result: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"'{part}' is not a number, or a range such as 0-5")
        first, last = int(match[1]), int(match[2] or match[1])
        if last >= 2**63 or len(result) + last - first >= _MOST_NUMBERS:
            raise argparse.ArgumentTypeError(f"'{part}' is too large")
        result += range(first, last + 1)
    return result


def integer(text: str) -> int:
    if abs(int(text)) >= 2**63:
        raise argparse.ArgumentTypeError(f"{text} is too large")
    return int(text)


def offsets(text: str) -> list[int] | None:
    """Parse "-4,-2,0", which may be in brackets, as a trainer's settings have it."""
    try:
        return [integer(part) for part in names(text.strip("[]() "))] or None
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as -4,-2,0") from None


def quantiles(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def chosen(text: str) -> list[bool]:
    given = set(numbers(text)) if text.strip() else set()
    if max(given, default=0) >= _core.MAX_WIDTH:
        raise argparse.ArgumentTypeError(f"there is no dimension {max(given)}")
    return [dimension in given for dimension in range(max(given, default=-1) + 1)]


def dimensions(text: str) -> list[bool] | list[str]:
    named = [re.fullmatch(r"[\d\s.+-]*", part) is None for part in text.split(",")]
    if all(named):
        return names(text)
    if any(named):
        raise argparse.ArgumentTypeError(f"'{text}' mixes numbers and names")
    return chosen(text)


_POSE_SETTINGS = {"to": str, "frame": str, "state_at": int, "state_rotation": str, "degrees": None}
_ANGLE_SETTINGS = {"period": float, "state_at": int}


def _settings(
    parts: list[str], known: Mapping[str, Callable[[str], object] | None]
) -> dict[str, Any]:
    """Parse "to=rotvec" and "degrees". A setting that is None in `known` takes no value."""
    settings: dict[str, object] = {}
    for part in parts:
        name, is_given, value = part.strip().replace("state-", "state_").partition("=")
        if name not in known or name in settings or bool(is_given) != bool(known[name]):
            usage = ", ".join(n + "=..." * bool(parse) for n, parse in known.items())
            raise ValueError(f"cannot take '{part}': the settings are {usage}, each at most once")
        parse = known[name]
        settings[name] = True if parse is None else parse(value)
    return settings


def pose(text: str) -> Pose:
    head, *parts = text.split(",")
    at, _, rotation = head.partition(":")
    try:
        if not at.strip().isdecimal() or not rotation:
            raise ValueError("it must start with COLUMN:FORM, as in 0:euler_xyz")
        return Pose(int(at), rotation.strip(), **_settings(parts, _POSE_SETTINGS))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def angle(text: str) -> Angle:
    at, *parts = text.split(",")
    try:
        if not at.strip().isdecimal():
            raise ValueError("it must start with a column, as in 5,period=360")
        return Angle(int(at), **_settings(parts, _ANGLE_SETTINGS))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None


def weights(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as 3,1 or 0.7,0.3") from None

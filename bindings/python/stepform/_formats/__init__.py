"""Statistics files: one module for each tool, and the recipe that is recorded with them."""

from stepform._arguments import FORMATS, Format
from stepform._formats.document import FileFormat
from stepform._formats.gr00t import Gr00t, Gr00tN16
from stepform._formats.lerobot import LeRobot
from stepform._options import Options

FILE_FORMATS = dict(zip(FORMATS, (FileFormat(), LeRobot(), Gr00t(), Gr00tN16()), strict=True))


def usual_format(format: Format, options: Options) -> Format:
    """A trainer's own, but for what its file cannot hold: LeRobot takes that by the plug-in."""
    is_beyond = options.changes_state or (format == "lerobot" and options.per_timestamp)
    return "openpi" if is_beyond else format

"""Statistics files: one module for each tool, and the recipe that is recorded with them."""

from stepform._formats.document import FileFormat
from stepform._formats.gr00t import Gr00t
from stepform._formats.lerobot import LeRobot

FILE_FORMATS = {kind.name: kind() for kind in (FileFormat, LeRobot, Gr00t)}

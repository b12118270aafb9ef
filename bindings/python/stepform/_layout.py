"""A dataset's columns, joint names, groups and rate. include/stepform/layout.hpp has the rules."""

from typing import TypeAlias

from stepform._arguments import Role
from stepform._core import Column as Column
from stepform._core import Feature as Feature
from stepform._core import Group as Group
from stepform._core import Layout as Layout
from stepform._core import check_rates as check_rates
from stepform._core import conformed as conformed
from stepform._core import merged as merged

# For each role whose joints must move, the stored dimension that belongs in each place.
Orders: TypeAlias = dict[Role, list[int]]
PlainJoints: TypeAlias = tuple[list[str | None], dict[str, range], dict[str, range]]

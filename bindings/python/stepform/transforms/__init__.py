"""Drop-ins for the transforms of openpi, the BEHAVIOR-1K solution and game world models."""

from stepform.transforms._buttons import GameProfile, get_action_op, hold_last_upsample
from stepform.transforms._normalize import (
    Normalize,
    NormalizeWithPerTimestamp,
    Unnormalize,
    UnnormalizeWithPerTimestamp,
)

__all__ = [
    "GameProfile",
    "Normalize",
    "NormalizeWithPerTimestamp",
    "Unnormalize",
    "UnnormalizeWithPerTimestamp",
    "get_action_op",
    "hold_last_upsample",
]

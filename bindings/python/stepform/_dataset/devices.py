"""What `device="auto"` chooses."""

import warnings

from stepform import _core
from stepform._arrays import arrays
from stepform._arrays.arrays import HOST
from stepform._episodes import Episodes

# With fewer values than this, the CPU is done about as soon as CUDA has started.
_VALUES_WORTH_A_GPU = 1 << 31


def auto_device(episodes: Episodes, horizon: int) -> int:
    """The episodes' own GPU, or for much work a GPU that this build runs on, or the CPU."""
    device = arrays.device_of(episodes.actions)
    values = episodes.num_frames * horizon * episodes.actions.shape[1]
    # Not the cached answer: a forked child may have lost the GPU that its parent had.
    if device != HOST or values < _VALUES_WORTH_A_GPU or not _core.backends().cuda_devices:
        return device
    try:
        return arrays.parse_device("cuda")
    except _core.CudaError as error:
        return fall_back(str(error))


def fall_back(reason: str) -> int:
    warnings.warn(f"{reason}; running on the CPU", stacklevel=2)
    return HOST

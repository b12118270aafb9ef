"""What the native module raises for a full GPU, in a program that has imported Torch."""

import torch

from stepform._core import CudaError


class OutOfMemoryError(CudaError, torch.cuda.OutOfMemoryError):
    """A CudaError that a trainer's handler for Torch's own catches too."""

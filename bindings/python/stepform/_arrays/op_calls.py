"""Where the modules and the recorded calls find the serving ops."""

from types import ModuleType

from stepform._arrays.standalone.switch import may_be_exporting
from stepform._arrays.torch_ops import ops

# The overloads themselves, so that no call has to look for its own.
_custom = ModuleType("stepform_ops")
for _name in ("hold_last", "affine", "affine_bits", "affine_relative", "convert_rotation"):
    setattr(_custom, _name, getattr(ops, _name).default)


def serving_ops() -> ModuleType:
    """The custom ops, or for an exporter their standalone form. TorchScript cannot call this."""
    if may_be_exporting():
        from stepform._arrays.standalone import ops as standalone  # It imports Dynamo, slowly.

        return standalone
    return _custom

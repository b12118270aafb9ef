import numpy as np
import pytest

import stepform as sf
from reference import assert_equal, golden


def test_golden_cases(put):
    for case in golden("hold_last")["cases"]:
        assert_equal(sf.hold_last(put(np.float32(case["x"])), case["window"]), case["expected"])


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "i8", "c8", "c16", "U3", "M8[s]", ">f4"])
def test_keeps_any_dtype(dtype):
    x = np.arange(42).reshape(2, 7, 3).astype(dtype)
    y = sf.hold_last(x, 3)
    assert y.dtype == x.dtype.newbyteorder("=")
    assert_equal(y, x[:, [0, 0, 0, 3, 3, 3, 6]])


@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_any_axis_of_a_strided_view(dim):
    x = np.arange(600).reshape(10, 6, 10).transpose(1, 2, 0)[::-1, ::2]
    steps = np.arange(x.shape[dim])
    assert_equal(sf.hold_last(x, 4, dim=dim), np.take(x, steps - steps % 4, axis=dim))


def test_a_window_of_one_returns_x_or_fills_out():
    x, out = np.ones((3, 2)), np.zeros((3, 2))
    assert sf.hold_last(x, 1) is x
    assert sf.hold_last(x, -3, out=out) is out
    assert_equal(out, x)


def test_bad_arguments():
    x = np.ones((4, 2))
    frozen = np.empty_like(x)
    frozen.flags.writeable = False
    for error, text, options in [
        (ValueError, "dim 2", {"dim": 2}),
        (ValueError, "read-only", {"out": frozen}),
        (ValueError, "overlaps", {"out": x}),
        (ValueError, "contiguous", {"out": np.ones((2, 4)).T}),
        (TypeError, "float64, not float32", {"out": np.float32(x)}),
        (TypeError, "not list", {"out": []}),
    ]:
        with pytest.raises(error, match=text):
            sf.hold_last(x, 2, **options)
    with pytest.raises(TypeError, match="object"):
        sf.hold_last(x.astype(object), 2)

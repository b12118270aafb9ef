import io

import numpy as np
import onnxruntime
import pytest
import torch

import stepform as sf
import stepform.nn
from stepform._arrays.arrays import to_numpy

EDGES = {"openpi": np.linspace(-1, 1, 257)[:-1], "openvla": np.linspace(-1, 1, 256)}


def around_edges(convention, dtype):
    edges = EDGES[convention].astype(dtype)
    far = np.array([-np.inf, -7, 7, np.inf], dtype)
    return np.concatenate([edges, np.nextafter(edges, far[0]), np.nextafter(edges, far[-1]), far])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("convention", EDGES)
def test_ids_equal_numpys_at_every_edge(convention, dtype, put):
    x, edges = around_edges(convention, dtype), EDGES[convention]
    if convention == "openpi":
        expected = np.digitize(x, edges) - 1
        middles = -1 + (expected + 0.5) / 128
    else:
        expected = np.digitize(np.clip(x, -1, 1), edges)
        middles = ((edges[:-1] + edges[1:]) / 2)[np.clip(expected - 1, 0, 254)]
    bins = sf.BinTokenizer(convention)
    ids = bins.encode(put(x))
    np.testing.assert_array_equal(to_numpy(ids), expected.astype(np.int32), strict=True)
    np.testing.assert_allclose(to_numpy(bins.decode(ids)), middles.astype(np.float32), 0, 1e-15)


def test_bad_input_is_refused():
    with pytest.raises(sf.DataError, match=r"x\[1\] is NaN"):
        sf.BinTokenizer().encode([0, np.nan])
    with pytest.raises(sf.DataError, match=r"ids\[0\] is 31900.*subtract"):
        sf.BinTokenizer("openvla").decode([31900])
    with pytest.raises(ValueError, match="convention must be one of openpi, openvla"):
        sf.BinTokenizer("gr00t")
    with pytest.raises(RuntimeError, match="convention must be 0"):
        torch.ops.stepform.encode_bins(torch.zeros(1), 2)


class ThereAndBack(torch.nn.Module):
    def forward(self, x, ids):
        every = map(sf.BinTokenizer, ("openpi", "openvla"))
        return [result for bins in every for result in (bins.encode(x), bins.decode(ids))]


def test_the_ops_compile_and_export():
    x = torch.tensor(np.concatenate([around_edges(name, "float32") for name in EDGES]))
    given, module = (x, torch.arange(1, 256)), ThereAndBack()
    expected = module(*given)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*given), expected, rtol=0, atol=0)
    with stepform.nn.keep_custom_ops():
        assert "stepform.encode_bins" in str(torch.export.export(module, given).graph)

    program, file = torch.export.export(module, given), io.BytesIO()
    assert "stepform" not in str(program.graph)
    torch.testing.assert_close(program.module()(*given), expected, rtol=0, atol=0)
    torch.onnx.export(module, given, file, dynamo=False, input_names=["x", "ids"])
    x[0], given[1][0] = torch.nan, 257
    session = onnxruntime.InferenceSession(file.getvalue())
    results = session.run(None, {"x": x.numpy(), "ids": given[1].numpy()})
    for result, values, bad in zip(results, expected, [-(2**31), np.nan] * 2, strict=True):
        np.testing.assert_array_equal(result, [bad, *values[1:].tolist()])

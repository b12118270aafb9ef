"""Runs exported files where stepform cannot be imported. Usage: run_artifact.py FILE...

Each file's inputs are in FILE.inputs.npz. Its outputs go to FILE.outputs.npz, after a call on the
first row alone has shown that the batch may have any size.
"""

import sys

import numpy as np

sys.modules["stepform"] = None


def load(path):
    if path.endswith(".onnx"):
        sys.modules["torch"] = None
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [given.name for given in session.get_inputs()]
        return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))
    import torch
    import torch._inductor.codecache

    assert not hasattr(torch.ops.stepform, "affine")
    if path.endswith(".aoti.pt2"):
        program = torch._inductor.aoti_load_package(path)
    else:
        program = torch.export.load(path).module()
    return lambda inputs: [y.detach().numpy() for y in program(*map(torch.from_numpy, inputs))]


for path in sys.argv[1:]:
    run, inputs = load(path), list(np.load(f"{path}.inputs.npz").values())
    assert all(len(y) == 1 for y in run([x[:1] for x in inputs]))
    np.savez(f"{path}.outputs.npz", *run(inputs))

"""The robot's side of export_decoder.py, which needs neither Torch nor stepform.

Usage: decode_in_onnxruntime.py ONNX INPUTS.npz COMMANDS.npy

INPUTS has the model's chunks as `y`, and for relative actions the robot's own state as `state`.
"""

import sys

import numpy as np
import onnxruntime


def main(onnx_path: str, inputs_path: str, commands_path: str) -> None:
    decoder = onnxruntime.InferenceSession(onnx_path)
    inputs = np.load(inputs_path)
    feed = {given.name: inputs[given.name].astype(np.float32) for given in decoder.get_inputs()}
    (commands,) = decoder.run(["commands"], feed)
    np.save(commands_path, commands)
    print("commands:", list(commands.shape))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Export a recipe's decoder, for decode_in_onnxruntime.py. Usage: export_decoder.py RECIPE ONNX"""

import sys

import torch

import stepform as sf
import stepform.nn


def main(recipe_path: str, onnx_path: str) -> None:
    recipe = sf.load_recipe(recipe_path)
    decoder = stepform.nn.DecodeActions(recipe).eval()

    # Only the shapes of the examples matter. Torch would take a batch of one for a fixed size.
    assert recipe.stats is not None
    width, state_width = (recipe.stats[key].mean.size for key in ("actions", "state"))
    examples = {"y": torch.zeros(2, recipe.horizon, max(width, recipe.pad_to or 0))}
    if decoder.takes_state:
        examples["state"] = torch.zeros(2, state_width)

    batch = torch.export.Dim("batch")
    torch.onnx.export(
        decoder,
        tuple(examples.values()),
        onnx_path,
        dynamo=True,
        dynamic_shapes={name: {0: batch} for name in examples},
        output_names=["commands"],
        external_data=False,  # One file, with the tables in it.
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Lists as arguments of the custom ops on Torch 2.7 to 2.9, whose stable ABI cannot pass one.

There the library registers such an op's kernel as `_packed_NAME`, which takes each list in a
tensor. The op keeps its schema, so graphs and saved modules are the same on every Torch.
"""

import torch

_DTYPES = {"List[int]": torch.int64, "List[float]": torch.float64}


def forward_to_packed(library: torch.library.Library, name: str) -> None:
    """Defines `_packed_NAME`, and makes the op call it."""
    schema = getattr(torch.ops.stepform, name).default._schema
    arguments = schema.arguments
    defaults = [argument.default_value for argument in arguments]
    dtypes: dict[int, torch.dtype] = {}
    parameters = []
    for place, argument in enumerate(arguments):
        kind, mark = argument.type, ""
        if isinstance(kind, torch.OptionalType):
            kind, mark = kind.getElementType(), "?"
        if str(kind) in _DTYPES:
            dtypes[place] = _DTYPES[str(kind)]
        parameters.append(f"{'Tensor' if place in dtypes else kind}{mark} {argument.name}")
    results = ", ".join(["Tensor"] * len(schema.returns))
    library.define(f"_packed_{name}({', '.join(parameters)}) -> ({results})")
    packed = getattr(torch.ops.stepform, f"_packed_{name}").default

    def kernel(*given: object) -> object:
        values = [*given, *defaults[len(given) :]]  # Torch leaves out the last, if they are these.
        for place, dtype in dtypes.items():
            if values[place] is not None:
                values[place] = torch.tensor(values[place], dtype=dtype, device="cpu")
        return packed(*values)

    library.impl(name, kernel, "CompositeExplicitAutograd")

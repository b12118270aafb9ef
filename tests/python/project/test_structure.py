"""The package's shape, as docs/architecture.md describes it."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[3] / "bindings/python/stepform"
# A module imports only from its own layer and from those before it.
LAYERS = [
    ["_core", "tracing"],
    ["_system"],
    [
        "_arguments",
        "_messages",
        "_options",
        "_record",
        "_stats",
    ],
    ["_formats", "_migrations"],
    ["_arrays"],
    ["_episodes", "_rules", "_normalizer", "_tokens", "_chunker", "_loader"],
    ["nn"],
    ["corpus"],
    ["_dataset"],
    ["_jobs", "_recipe", "_executor"],
    ["transforms", "openpi"],
    ["__init__"],
    ["cli", "__main__"],
]
LAYER_OF = {name: place for place, layer in enumerate(LAYERS) for name in layer}
FILES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py*")
    if file.suffix in (".py", ".pyi")
}


def imports(file):
    """The package's modules that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            parent = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                first, *parts = ".".join([*parent, alias.name]).split(".")
                while parts and ".".join(parts) not in FILES:
                    parts.pop()
                if first == "stepform":
                    yield ".".join(parts) or "__init__"


def test_imports_point_one_way():
    def layer(module):
        return LAYER_OF[module.partition(".")[0]]

    downward = [(m, o) for m, file in FILES.items() for o in imports(file) if layer(o) > layer(m)]
    assert downward == []


def test_no_imports_go_in_a_circle():
    graph = {module: set(imports(file)) - {module} for module, file in FILES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_tracing_stands_alone():
    assert not set(imports(FILES["tracing"]))


def test_the_root_stays_small_and_types_stay_known():
    assert len(list(PACKAGE.glob("*.py"))) <= 20
    lines = (line for file in FILES.values() for line in file.read_text().splitlines())
    assert sum(bool(re.search(r"\bAny\b", line)) for line in lines) <= 80

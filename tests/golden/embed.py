"""Write the golden cases as a C++ header, at the path given."""

import json
import sys
from pathlib import Path


def array(value):
    shape = []
    flat = [value]
    while isinstance(flat[0], list):
        shape.append(len(flat[0]))
        flat = [item for row in flat for item in row]
    return "{{" + ",".join(map(str, shape)) + "},{" + ",".join(float(v).hex() for v in flat) + "}}"


def flag(value):
    return str(value).lower()


folder = Path(__file__).parent
normalize = json.loads((folder / "normalize.json").read_text())
hold_last = json.loads((folder / "hold_last.json").read_text())

lines = ["#pragma once", '#include "tests/cpp/golden.hpp"', "namespace stepform::test {"]
lines.append("inline std::vector<GoldenField> golden_stats() { return {")
lines += [f'{{"{name}",{array(values)}}},' for name, values in normalize["stats"].items()]
lines.append("};}\ninline std::vector<GoldenNormalize> golden_normalize() { return {")
for case in normalize["cases"]:
    flags = (case["direction"] == "unnormalize", case["mode"] == "quantile", case["per_timestamp"])
    expected = array(case["expected"]) if "expected" in case else "{}"
    lines.append(f"{{{','.join(map(flag, flags))},{array(case['x'])},{expected}}},")
lines.append("};}\ninline std::vector<GoldenHoldLast> golden_hold_last() { return {")
lines += [f"{{{c['window']},{array(c['x'])},{array(c['expected'])}}}," for c in hold_last["cases"]]
lines.append("};}\n}")
Path(sys.argv[1]).write_text("\n".join(lines) + "\n")

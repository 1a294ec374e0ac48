"""Imports run one way: a package uses only the layers below its own_package."""

import ast
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
# Lowest layer first.
LAYERS = {
    "edge/mothtrap": (
        "errors frames backoff io records config kernels events cameras hardware inference sheet flight store uplink "
        "batch station simulation cli __init__"
    ),
    "tools/mothlab": (
        "stereo_calibration fleet datasets networks training evaluation export web report bench cli __init__"
    ),
}
# The configuration can name the simulator as an event camera's driver.
EXCEPTIONS = {("edge/mothtrap/station/workers/flight_source.py", "mothtrap.simulation.live_events")}
DESKTOP_ONLY = {"mothlab", "scipy", "sklearn", "statsmodels", "matplotlib", "flask", "keras", "tensorflow", "torch"}


def find_imports(root):
    for file in (PROJECT / root).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(PROJECT), prefix + alias.name) for alias in node.names)


@pytest.mark.parametrize("root", LAYERS)
def test_no_package_imports_from_a_higher_layer(root):
    layer_index = {name: index for index, name in enumerate(LAYERS[root].split())}
    violations = []
    for file, name in find_imports(root):
        own_package, (top_level, imported_package, *_) = Path(file.parts[2]).stem, f"{name}.".split(".")
        is_exempt = (str(file), name.rpartition(".")[0]) in EXCEPTIONS
        if top_level == Path(root).name and not is_exempt and layer_index[imported_package] > layer_index[own_package]:
            violations.append(f"{file}: {name}")
    assert violations == []


def test_trap_package_imports_no_desktop_library():
    assert [(file, name) for file, name in find_imports("edge/mothtrap") if name.split(".")[0] in DESKTOP_ONLY] == []

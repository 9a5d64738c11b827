"""Optional dependencies stay in the modules that need them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "adaptive_lidar_ros"


def iter_imported_modules(path):
    """Yield the first component of each module name that the file imports, without leading dots."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("module", "expected_importers"),
    [
        ("torch", {"training"}),
        ("rclpy", {"nodes"}),
        ("matplotlib", {"evaluation"}),
        ("jinja2", {"evaluation"}),
        ("training", {"cli"}),
        ("nodes", {"cli"}),
    ],
)
def test_module_is_imported_by_one_subpackage(module, expected_importers):
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if module in iter_imported_modules(path)]
    assert {path.relative_to(PACKAGE_DIRECTORY).parts[0] for path in paths} == expected_importers


def test_package_imports_without_site_packages():
    """`ros2 launch` imports the package on the system's Python, which lacks its dependencies."""
    command = [sys.executable, "-S", "-c", "import adaptive_lidar_ros"]
    subprocess.run(command, cwd=PACKAGE_DIRECTORY.parent, check=True)

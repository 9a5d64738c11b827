"""docs/reference.md matches the definitions that it is generated from."""

import runpy
from pathlib import Path


def test_reference_page_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[1] / "scripts/generate_reference.py"))
    expected = generator["render_reference"]()
    actual = generator["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert actual == expected, "docs/reference.md is stale: run python scripts/generate_reference.py"

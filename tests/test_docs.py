"""Every Python example in the README and the docs runs, and every local link leads somewhere.

The API page is held against the packages themselves.
"""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_as_one_script(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page)))
    job = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize(
    "part", ["", "design", "sensitivity", "surrogates", "models", "runs", "fem", "physics"]
)
def test_the_api_page_has_every_public_name_with_arguments_that_exist(part):
    package = importlib.import_module(f"femphys.{part}".rstrip("."))
    page = (ROOT / "docs" / "api.md").read_text()
    shown = dict(re.findall(r"`(?:\w+\.)?(\w+)\(([^`]*)\)`", page))
    assert set(package.__all__) <= {*shown, *re.findall(r"`(\w+)`", page)}
    for name in shown.keys() & set(package.__all__):
        accepted = list(inspect.signature(getattr(package, name)).parameters)
        by_position = re.findall(r"(\w+)(?:,|$)", shown[name])
        assert by_position == accepted[: len(by_position)], name
        assert set(re.findall(r"(\w+)=", shown[name])) <= set(accepted), name

"""The Python examples of each page run as written, in order, in an empty directory."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import lr_jax as lr

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_examples(p)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in extract_examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


def test_api_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [n for m in (lr, lr.datasets, lr.losses, lr.metrics, lr.plots) for n in m.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []

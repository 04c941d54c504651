import collections
import importlib.metadata
import re
from pathlib import Path

import pytest
import yaml

import profspec

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_python_page_names_every_public_name():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in profspec.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_the_profiles_in_the_manual_are_valid(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "yaml")]
    profiles = [
        text for text in examples if {"data_families", "extends", "budgets"} & set(yaml.safe_load(text))
    ]
    assert len(profiles) > 3
    for text in profiles:
        (tmp_path / "example.yaml").write_text(text)
        assert not profspec.load(tmp_path / "example.yaml", env=False).selects_nothing or "budgets" in text


def test_the_table_of_backends_is_true():
    table = re.search(
        r"^\| offers .*?\n\n", (ROOT / "docs/profile.md").read_text(), re.DOTALL | re.MULTILINE
    )[0]
    (_, *names), _, *rows = [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()
    ]
    stated = {name: {row[0] for row in rows if row[column]} for column, name in enumerate(names, 1)}
    offered = collections.defaultdict(set)
    for entry in importlib.metadata.distribution("profspec").entry_points.select(group="profspec.backends"):
        for producer in entry.load().producers:
            offered[entry.name] |= {family.name.lower() for family in producer.capabilities.families}
            offered[entry.name] |= producer.capabilities.predicates
    assert stated == offered

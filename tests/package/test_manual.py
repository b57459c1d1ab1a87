"""Every link in the manual, and every mention of a page in the code, leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
SOURCES = ("pipeline", "benchmarks", "tasks", "examples", ".github", ".ci")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for name, anchor in links(page):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = {ROOT / name for name, _ in links(ROOT / "README.md")}
    assert MANUAL and not set(MANUAL) - listed


def test_the_code_mentions_only_pages_that_exist():
    files = [*ROOT.iterdir(), *(path for folder in SOURCES for path in (ROOT / folder).rglob("*"))]
    mentions = {
        (path.name, name.decode())
        for path in files
        if path.is_file() and path.suffix not in (".pyc", ".so")
        for name in re.findall(rb"\bdocs/[\w-]+\.md", path.read_bytes())
    }
    assert mentions and not [each for each in mentions if not (ROOT / each[1]).exists()]

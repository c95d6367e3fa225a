"""Every link of the manual, and every page that a message names, leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
_FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def prose_of(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def links_of(page):
    """Each relative link, as the path that it leads to and its anchor."""
    text = re.sub(r"`[^`\n]*`", "x", prose_of(page))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_a_page_and_a_heading(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_every_page_is_in_a_table_of_contents():
    contents = list(ROOT.glob("docs/**/README.md"))
    listed = {path for page in [ROOT / "README.md", *contents] for path, _ in links_of(page)}
    assert not {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed


def test_the_pages_that_the_code_names_exist():
    folders = ("registry", "importers", "plugins", "benchmarks", "scripts")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {
        name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))
    }
    assert named
    assert not [name for name in named if not (ROOT / name).exists()]

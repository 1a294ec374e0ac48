"""The manual's links, module names and generated pages match the repository."""

import re
from pathlib import Path

from mothlab.cli.reference import format_reference

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md"), *PROJECT.glob("firmware/*.md")]


def read_prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_links(page):
    """Return the path and the anchor of each relative link."""
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    dead_links = [
        f"{page.relative_to(PROJECT)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    assert dead_links == []


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in list_links(page) if target != page}
    assert [page.name for page in PAGES if page not in linked] == []


def test_modules_on_the_papers_page_exist():
    modules = re.findall(r"^\|[^|]*\| `([\w.]+)` \|", read_prose(PROJECT / "docs/papers.md"), re.MULTILINE)
    roots = PROJECT / "edge/mothtrap", PROJECT / "tools/mothlab"
    existing = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for root in roots
        for file in root.rglob("*.py")
    }
    assert modules
    assert set(modules) - existing == set()


def test_command_reference_is_current():
    expected = format_reference()
    assert (PROJECT / "docs/commands.md").read_text(encoding="utf-8") == expected, (
        "Run: python -m mothlab.cli.reference > docs/commands.md"
    )

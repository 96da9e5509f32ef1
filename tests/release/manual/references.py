"""Checks that what a page links to and names exists."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from pages import ROOT, Page, read, unknown_targets


def anchors(path: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", read(path).prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


@cache
def library_names() -> set[str]:
    sources = [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h")]
    return {name for path in sources for name in re.findall(r"\b(?:tl|TL)_\w+", path.read_text())}


def is_declared(name: str) -> bool:
    """A name that ends with `_` stands for a family."""
    names = library_names()
    return name in names or name.endswith("_") and any(each.startswith(name) for each in names)


def problems(page: Page) -> Iterator[str]:
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.prose):
        target = page.path.parent / file if file else page.path
        if not target.exists() or anchor and anchor not in anchors(target):
            yield f"a link to {file}#{anchor} leads nowhere"
    for span in re.findall(r"`([^`]+)`", page.prose):
        missing = [name for name in re.findall(r"\b(?:tl|TL)_\w+", span) if not is_declared(name)]
        if span.startswith("make "):
            missing += unknown_targets(span)
        if (
            re.fullmatch(r"(src|tests|ffi|include|docs)/[\w/.-]*", span)
            and not (ROOT / span).exists()
        ):
            missing.append(span)
        yield from (f"there is no {name}" for name in missing)

"""main.py BUILD: fails if an example in the manual is wrong or is not run, or a reference is."""

import sys
from pathlib import Path

import examples
import references
from pages import ROOT, all_pages


def main(build: Path) -> int:
    pages = all_pages()
    problems = []
    for page in pages:
        name = page.path.relative_to(ROOT)
        found = [*examples.problems(page, build), *references.problems(page)]
        if page is not pages[0] and f"]({name})" not in pages[0].prose:
            found.append("the README does not list it")
        problems += [f"{name}: {problem}" for problem in found]
    blocks = sum(len(page.blocks) for page in pages)
    print("\n".join(problems) or f"manual: {blocks} code blocks on {len(pages)} pages are in order")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))

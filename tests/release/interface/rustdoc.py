"""Lists the crate's public items from rustdoc's pages, each as one line of Rust-like text."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

PRELUDE = re.compile(
    "AsRef|Box|Clone|Copy|Default|Drop|Eq|Fn|From|Into|Iterator|Option|PartialEq|Send|Sized|String"
    "|Sync|Unpin|Vec"
)
AUTO_TRAITS = ("Send", "Sync", "Unpin", "UnwindSafe", "RefUnwindSafe")
# No program can depend on these.
UNPROMISED = re.compile(r"\b(Drop|StructuralPartialEq) for")
PROMISED_SECTIONS = ("implementations", "trait-implementations", "implementors", "foreign-impls")


def linked_name(link: re.Match[str]) -> str:
    """The path by which another crate names what a link points to."""
    title = re.search(r'title="(?:struct|enum|trait|type) (\w+)::([\w:]+)"', link[1])
    if title is None or "associatedtype" in link[1] or PRELUDE.fullmatch(link[2]):
        return link[2]
    crate, path = title.groups()
    if crate in ("core", "alloc", "std"):
        return f"std::{path.split('::')[0]}::{link[2]}"
    return path if crate == "tenlane" else link[2]


def code_of(markup: str) -> str:
    text = re.sub(r"<a ([^>]*)>([^<]*)</a>", linked_name, markup.replace("<div", " <div"))
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", text)).replace("ⓘ", "").split())
    return text.replace("( ", "(").replace(", )", ")").removesuffix(",")


def implementations(page: str) -> Iterator[str]:
    section = block = ""
    pattern = r'<h2 id="([^"]*)"|<h([34]) class="code-header">(.*?)</h[34]>'
    for heading, level, markup in re.findall(pattern, page, re.DOTALL):
        section, code = heading or section, code_of(markup)
        is_auto = section == "synthetic-implementations"
        if level == "3" and is_auto:
            if re.search(rf"[ :]({'|'.join(AUTO_TRAITS)}) for", code) and "!" not in code:
                yield code
        elif section not in PROMISED_SECTIONS:
            continue
        elif level == "3":
            block = code
            if section != "implementations" and not UNPROMISED.search(code):
                yield code
        elif section == "implementations" and level == "4" or code.startswith("type "):
            yield f"{block} {{ {code.removeprefix('pub ')} }}"


def items(folder: Path) -> Iterator[tuple[str, str, str, str]]:
    """Each item's kind, path, declaration and page."""
    for link in re.findall(r'<li><a href="([\w/.]+\.html)">', (folder / "all.html").read_text()):
        page = (folder / link).read_text()
        *modules, kind, name, _ = re.split(r"[/.]", link)
        declaration = re.findall(r'item-decl">(.*?)</pre>', page, re.DOTALL)[0]
        yield kind, "::".join([*modules, name]), code_of(declaration), page


def public_lines(folder: Path) -> list[str]:
    lines = []
    for kind, path, declaration, page in items(folder):
        after_name = declaration.partition(f" {path.split('::')[-1]}")[2]
        if kind == "fn":
            lines.append(f"{'unsafe ' * ('unsafe fn' in declaration)}fn {path}{after_name}")
        elif kind == "constant":
            lines.append(f"const {path}{re.split(' = |;$', after_name)[0]}")
        else:
            lines.append(f"{kind} {path}")
        if kind == "struct":
            generics = re.sub(r" = \w+", "", "".join(re.findall(r"^<.*?>", after_name)))
            fields = re.findall(r'<span id="structfield\..*?<code>(.*?)</code>', page, re.DOTALL)
            lines += [f"field {path}{generics}.{code_of(field)}" for field in fields]
        if kind == "enum":
            variants = re.findall(r'<section id="variant\..*?<h3[^>]*>(.*?)</h3>', page, re.DOTALL)
            lines += [f"variant {path}::{code_of(variant)}" for variant in variants]
        if kind == "trait":
            members = re.search(
                r'id="(?:required|provided)-methods".*?<h2 id="[^p]', page, re.DOTALL
            )
            methods = re.findall(
                r'<h4 class="code-header">(.*?)</h4>', members[0] if members else "", re.DOTALL
            )
            lines += [f"impl<T: {path}> T {{ {code_of(method)} }}" for method in methods]
        if kind in ("struct", "enum", "trait"):
            lines += implementations(page)
    return list(dict.fromkeys(lines))


def closed_types(folder: Path) -> list[str]:
    """The types to which a variant or a field could not be added."""
    return [
        f"{kind} {path}\n    it needs #[non_exhaustive]"
        for kind, path, declaration, _ in items(folder)
        if kind in ("struct", "enum") and not re.search("non_exhaustive|private f", declaration)
    ]

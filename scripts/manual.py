"""MkDocs hooks that bring the README, the changelog, the examples and the docstrings into the site.

The pages are written to be read in the repository, so links that leave docs/ are redirected here.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
API_ROW = re.compile(r"(?m)^\| `(\w+)` \|(?=.*\|.*\|$)")  # a name, its job and its guide


def on_files(files, config):
    examples = ["# Examples\n\nThese are the files of `examples/` in the repository.\n"]
    for file in sorted(ROOT.glob("examples/*.py")):
        examples.append(f"## {file.stem}\n\n```python\n{_text(file)}```\n")
    pages = {"examples.md": "\n".join(examples), "changelog.md": _from_root("CHANGELOG.md")}
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, config, files):
    if page.file.src_uri == "index.md":
        markdown = _from_root("README.md")
    elif page.file.src_uri == "api.md":
        entries = [f"::: napari_chucky.{name}\n" for name in API_ROW.findall(markdown)]
        linked = API_ROW.sub(r"| [`\1`][napari_chucky.\1] |", markdown)
        markdown = "\n".join([linked, "## Signatures and docstrings\n", *entries])
    markdown = re.sub(r"\]\((\.\./)?CHANGELOG\.md", "](changelog.md", markdown)
    return re.sub(r"\]\((\.\./)?examples/((\w+)\.py)?\)", r"](examples.md#\3)", markdown)


def _from_root(name):
    return _text(ROOT / name).replace("](docs/", "](")


def _text(file):
    return file.read_text(encoding="utf-8")

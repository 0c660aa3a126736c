"""The manual's pages, and the code blocks in them.

| A block | The tests |
|---|---|
| `console` | Run each `$` command in turn, and compare all that it prints. See transcripts.py. |
| `yaml` that starts with `# NAME.yaml` | Save it for the page's commands. Under `examples/`, it must equal that file. |
| `yaml` that starts with `# Before` or `# Overlay` | Merge it, and compare the result. See fragments.py. |
| other `yaml` | Validate overlays and WorkloadKinds, and leave other kinds alone. |
| `sh` | Check the flags of `podoverlay` commands. It is not run, so it may show no output. |
| `text`, `json`, `diff`, or no language | Fail, as it may be output that nothing checks. |

`<!-- not run: WHY -->` on the line above a block exempts it. A page's commands have no cluster,
unless the page has the comment `<!-- runs in the sandbox -->`.
"""

import os
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from tests.support.builders import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
IN_THE_SANDBOX = "<!-- runs in the sandbox -->"
STARTS_THE_SANDBOX = "starts the sandbox"


@dataclass(frozen=True)
class Block:
    page: Path
    # Of the opening fence, counted from 1.
    line: int
    language: str
    text: str
    # The HTML comment just above it.
    mark: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"

    @property
    def is_exempt(self):
        return self.mark.startswith("not run: ")

    @property
    def is_transcript(self):
        return self.language == "console" and not self.is_exempt and self.mark != STARTS_THE_SANDBOX

    @property
    def is_fragment(self):
        heading = r"# (Before|Overlay|Cluster overlay)\b"
        return self.language == "yaml" and bool(re.match(heading, self.text))

    @property
    def file_name(self):
        found = re.match(r"# (\S+\.yaml)\n", self.text)
        return found[1] if found and self.language == "yaml" else None

    def documents(self):
        if self.language != "yaml" or self.is_fragment:
            return []
        return list(yaml.safe_load_all(self.text))


def name_of(page):
    return os.path.relpath(page, ROOT)


@cache
def blocks_of(page):
    found = []
    for above, token in pairwise([None, *MarkdownIt().parse(page.read_text())]):
        if token.type in ("fence", "code_block"):
            mark = re.fullmatch(r"<!-- (.*) -->\s*", above.content if above else "")
            found.append(
                Block(page, token.map[0] + 1, token.info, token.content, mark[1] if mark else "")
            )
    return found


def all_blocks():
    return [block for page in PAGES for block in blocks_of(page)]


def documents_of(page):
    return [obj for block in blocks_of(page) for obj in block.documents()]


@cache
def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = MarkdownIt().parse(page.read_text())
    headings = [text.content for start, text in pairwise(tokens) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def table_rows(page, header):
    """The cells of each row, in all tables whose first line is this one."""
    tables = [it.partition("\n\n")[0] for it in page.read_text().split(f"{header}\n")[1:]]
    lines = [line for table in tables for line in table.splitlines()[1:]]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]

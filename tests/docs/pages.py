"""Reads the Markdown pages that the tests in this folder check."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

FENCED = re.compile(
    r"^ *(?P<fence>```+|~~~+) *(?P<language>\S*)[^\n]*\n(?P<code>.*?)^ *(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    page: str
    line: int  # Of the first line of code.
    language: str
    code: str


def name_of(page):
    return str(page.relative_to(ROOT))


def line_of(match):
    return match.string.count("\n", 0, match.start()) + 1


def blocks_in(page, text):
    return [
        Block(page, line_of(match) + 1, match["language"].lower(), match["code"])
        for match in FENCED.finditer(text)
    ]


def prose_of(text):
    """The text without its fenced blocks. Every other line keeps its number."""
    return FENCED.sub(lambda match: "\n" * match[0].count("\n"), text)

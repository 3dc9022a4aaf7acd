"""Checks every C++ block in the docs. A block's first line decides how:

// path/in/the/repository.cpp   The rest must occur in that file, which the build compiles.
#include <...>                  The block is compiled as declarations at namespace scope.
anything else                   The block is compiled as the body of a function.

A compiled block may use the names in context.hpp and torch_context.hpp without declaring them.
"""

import re
import subprocess
from pathlib import Path

import pytest
from pages import PAGES, ROOT, blocks_in, name_of, prose_of

HERE = Path(__file__).parent
CPP = {"cpp", "c++", "cc", "cxx", "hpp", "c", "h", "cu", "cuda"}
EXCERPT = re.compile(r" *// ([\w.-]+/[\w./-]+)\n")
INCLUDE = re.compile(r"^ *#include .*", re.MULTILINE)

BLOCKS = [
    block
    for page in PAGES
    for block in blocks_in(name_of(page), page.read_text())
    if block.language in CPP
]


def translation_unit(blocks):
    """All blocks share one, because LibTorch's headers take so long to parse."""
    includes, bodies = [], []
    for number, block in enumerate(blocks):
        for line, text in enumerate(block.code.splitlines(), block.line):
            if INCLUDE.match(text):
                includes += [f'#line {line} "{block.page}"', text]
        scope = "namespace snippet_{}" if INCLUDE.match(block.code) else "void snippet_{}()"
        bodies += [f'#line {block.line - 1} "{block.page}"', scope.format(number) + " {"]
        bodies += [INCLUDE.sub("", block.code) + "}"]
    return "\n".join(includes + bodies)


def compile_blocks(blocks, *flags):
    command = ["c++", "-std=c++20", "-fsyntax-only", "-Iinclude", "-include", HERE / "context.hpp"]
    command += [*flags, "-x", "c++", "-"]
    source = translation_unit(blocks)
    return subprocess.run(command, input=source, cwd=ROOT, capture_output=True, text=True)


def libtorch_flags():
    option = (ROOT / "build/configured-with").read_text().splitlines()[0]
    include = ROOT / option.removeprefix("-DLibTorch_ROOT=") / "include"
    folders = ["-isystem", include, "-isystem", include / "torch/csrc/api/include"]
    return [*folders, "-include", HERE / "torch_context.hpp"]


def significant_lines(code):
    return "\n" + "".join(f"{line.strip()}\n" for line in code.splitlines() if line.strip())


def occurs_in_its_file(block):
    heading = EXCERPT.match(block.code)
    path, excerpt = ROOT / heading[1], block.code[heading.end() :]
    return path.is_file() and significant_lines(excerpt) in significant_lines(path.read_text())


def test_the_snippets_compile():
    snippets = [block for block in BLOCKS if not EXCERPT.match(block.code)]
    assert snippets
    done = compile_blocks(snippets, *libtorch_flags())
    if done.returncode != 0:
        pytest.fail(done.stderr, pytrace=False)


def test_the_excerpts_occur_in_their_files():
    excerpts = [block for block in BLOCKS if EXCERPT.match(block.code)]
    stale = [f"{block.page}:{block.line}" for block in excerpts if not occurs_in_its_file(block)]
    assert not stale, "these excerpts differ from the files that their first lines name"


def test_no_block_goes_unseen():
    """A fence that is left over was never closed, or is in a place such as a quotation."""
    assert [name_of(page) for page in PAGES if "```" in prose_of(page.read_text())] == []


def test_a_wrong_name_fails_with_its_page_and_line():
    page = "Text.\n\n```cpp\npool.zero_grad();\npool.zero_gradient();\n```\n"
    done = compile_blocks(blocks_in("page.md", page))
    assert done.returncode != 0
    assert re.findall(r"^(\S+:\d+):\d+: error: ", done.stderr, re.MULTILINE) == ["page.md:5"]


@pytest.mark.parametrize(
    ("path", "code", "occurs"),
    [
        ("context.hpp", "  #pragma once\n#include <cmath>", True),
        ("context.hpp", "#include <cmath>\n#pragma once", False),
        ("context.hpp", "#pragma", False),
        ("absent.hpp", "#pragma once", False),
    ],
)
def test_an_excerpt_may_differ_only_in_indentation_and_blank_lines(path, code, occurs):
    [block] = blocks_in("page.md", f"```cpp\n// tests/docs/{path}\n{code}\n```\n")
    assert occurs_in_its_file(block) == occurs

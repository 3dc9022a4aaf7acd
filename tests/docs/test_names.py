"""Checks that the links, paths and C++ names in the docs refer to things that exist."""

import functools
import re
import subprocess
from collections import Counter

import pytest
from pages import PAGES, ROOT, line_of, name_of, prose_of

# What belongs to other projects, so that Lockstep's source need not have it.
FOREIGN_NAMESPACES = {"std", "torch", "at", "c10", "boost"}
FOREIGN_NAMES = {"scripts/average_checkpoints.py", "scripts/checkpoints/average.py"}

CPP_SUFFIXES = {".cpp", ".hpp", ".cu", ".cuh", ".h"}
CPP_LITERAL_OR_COMMENT = re.compile(r"""'\\?"'|"(?:\\.|[^"\\\n])*"|(//.*|/\*(?s:.*?)\*/)""")
DEFINITION = re.compile(r"\b(?:enum class|enum|class|struct|namespace) ([\w:]+)[^;(){}<>]*[{<]")

LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")
CODE_SPAN = re.compile(r"`([^`]+)`")
PATH = re.compile(r"(?<![\w./-])([\w.-]+)/[\w./*-]*")
QUALIFIED_NAME = re.compile(r"\b\w+(?:::\w+)+\b(?!\*)")
TYPE_NAME = re.compile(r"(?<![\w./:-])[A-Z]+[a-z][A-Za-z0-9]+(?![\w/-]|::|\.\w)")


@functools.cache
def repository_files():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def code_of(name):
    """C++ comments are left out, so that a stale comment cannot vouch for a stale page."""
    path = ROOT / name
    text = path.read_text(errors="replace")
    if path.suffix not in CPP_SUFFIXES:
        return text
    return CPP_LITERAL_OR_COMMENT.sub(lambda match: "" if match[1] else match[0], text)


@functools.cache
def source_index():
    """All words of the source, and for each type or namespace those of the files that define it."""
    words, scopes = set(), {}
    for name in repository_files():
        if name.endswith(".md") or name.startswith(("docs/", "tests/docs/", "tests/fixtures/")):
            continue
        code = code_of(name)
        own_words = set(re.findall(r"\w+", code))
        words |= own_words
        for definition in DEFINITION.findall(code):
            for scope in definition.split("::"):
                scopes.setdefault(scope, set()).update(own_words)
    return words, scopes


def name_exists(name):
    words, scopes = source_index()
    parts = name.split("::")
    if name in FOREIGN_NAMES or parts[0] in FOREIGN_NAMESPACES:
        return True
    members = zip(parts, parts[1:], strict=False)
    return parts[0] in words and all(member in scopes.get(scope, ()) for scope, member in members)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ +(.*)", prose_of(page.read_text()), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{i}" if i else slug for slug, count in slugs.items() for i in range(count)}


def broken_links(page, prose):
    for link in LINK.finditer(prose):
        path, _, anchor = link[1].partition("#")
        if re.match(r"\w+:", path):
            continue
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield line_of(link), link[1]


def missing_paths(page, prose):
    folders = {name.split("/")[0] for name in repository_files() if "/" in name}
    for span in CODE_SPAN.finditer(prose):
        for path in PATH.finditer(span[1]):
            if path[1] in folders and path[0] not in FOREIGN_NAMES and not any(ROOT.glob(path[0])):
                yield line_of(span), path[0]


def unknown_names(page, prose):
    for span in CODE_SPAN.finditer(prose):
        for name in QUALIFIED_NAME.findall(span[1]) + TYPE_NAME.findall(span[1]):
            if not name_exists(name):
                yield line_of(span), name


@pytest.mark.parametrize("find", [broken_links, missing_paths, unknown_names])
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_page_refers_only_to_what_exists(page, find):
    found = find(page, prose_of(page.read_text()))
    if report := "\n".join(f"{name_of(page)}:{line}: {what}" for line, what in found):
        pytest.fail(report, pytrace=False)


def test_the_installed_pages_link_only_to_what_is_installed(tmp_path):
    install = ["cmake", "--install", ROOT / "build", "--component", "docs", "--prefix", tmp_path]
    subprocess.run(install, check=True, capture_output=True)
    pages = list(tmp_path.rglob("*.md"))
    assert {page.name for page in pages} == {page.name for page in PAGES}
    for page in pages:
        assert not list(broken_links(page, prose_of(page.read_text()))), page


@pytest.mark.parametrize(
    ("find", "right", "wrong"),
    [
        (broken_links, "[a](docs/trainer.md)", "[a](docs/absent.md)"),
        (broken_links, "[a](docs/trainer.md#profiling)", "[a](docs/trainer.md#absent)"),
        (missing_paths, "`include/lockstep/trainer.hpp`", "`include/lockstep/absent.hpp`"),
        (unknown_names, "`Trainer(pool, data, {})`", "`AbsentTrainer(pool, data, {})`"),
        (unknown_names, "`Trainer::run`", "`Trainer::absent`"),
        (unknown_names, "`Coordinator::zero_grad`", "`Profiler::zero_grad`"),
    ],
)
def test_a_wrong_reference_is_found_with_its_line(find, right, wrong):
    assert [line for line, _ in find(ROOT / "README.md", f"{right}\n{wrong}\n")] == [2]

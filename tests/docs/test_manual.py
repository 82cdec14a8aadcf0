"""The manual is run, not just read."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import postman
from postman.chart.document import compile_text
from postman.cli import full, quick
from postman.cli.verb import COMMON, VERBS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHIPPED = [*(ROOT / "examples").rglob("*.md"), *(ROOT / "postman").rglob("*.md")]
# These install postman or run this very suite; tests/install runs them in a fresh clone.
SETTING_UP = re.compile(r"^(make|pipx?|uv) ", re.MULTILINE)


def blocks(page, language):
    return [token.content for token in MarkdownIt().parse(page.read_text()) if token.info == language]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def new_project(project):
    project.chart.unlink()
    project("init")
    os.environ.update(GIT_AUTHOR_NAME="t", GIT_COMMITTER_NAME="t", EMAIL="t@example.com")
    subprocess.run("git init -q && git add . && git commit -qm first", shell=True, check=True)
    return project


@pages_with("sh")
def test_a_pages_commands_run_as_written(page, new_project):
    script = "\n".join(block for block in blocks(page, "sh") if not SETTING_UP.search(block))
    done = subprocess.run(["sh", "-exc", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with("python")
def test_a_pages_python_runs_as_written(page, new_project):
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks(page, "python"))], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_every_chart_in_the_manual_and_the_examples_is_valid():
    charts = [block for page in PAGES for block in blocks(page, "markdown") if "```mermaid" in block]
    charts += [path.read_text() for path in SHIPPED if path.name == "postman.md"]
    assert len(charts) > 3
    assert [error for text in charts for error in compile_text(text, "postman.md").errors] == []
    assert (ROOT / "postman.md").read_text() == (ROOT / "postman/templates/team.md").read_text()


@pytest.mark.parametrize("page", [*PAGES, *SHIPPED], ids=lambda page: str(page.relative_to(ROOT)))
def test_verbs_flags_and_links_in_the_prose_exist(page):
    full.application(None)
    text = page.read_text()
    for mention in re.findall(r"`postman ([a-z][^`]*)`", text):
        words = shlex.split(re.sub(r"[][\\|]| -- .*", " ", mention))
        verb = quick.find(words)
        assert verb or any(name.startswith(f"{words[0]} ") for name in VERBS), mention
        known = {
            "--help",
            *(name for flag in (verb.flags if verb else ()) for name in (flag.name, flag.short)),
        }
        assert {word for word in words if re.fullmatch("--?[a-z-]+", word)} <= known, mention
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_reference_names_every_verb_flag_and_public_name():
    full.application(None)
    rows = [line for line in (ROOT / "docs/commands.md").read_text().splitlines() if line.startswith("| `")]
    for verb in VERBS.values():
        [row] = [row for row in rows if re.match(rf"\| `{verb.name}[ `]", row)]
        shared = next(row for row in rows if row.startswith("| `send")) if "`send`'s flags" in row else ""
        own = [flag for flag in verb.flags if flag.option and flag not in COMMON]
        assert [
            flag.name
            for flag in own
            if flag.name not in row + shared and flag.name not in ("--message", "--file")
        ] == []
    reference = (ROOT / "docs/python.md").read_text()
    assert [name for name in postman.__all__ if f"`{name}" not in reference] == []

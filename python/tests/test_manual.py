"""The manual's worked examples, in a copy of `examples`. `INSTA_UPDATE=always` rewrites their output."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their figures differ from machine to machine, or with the version of torch.
MEASURING = re.compile(r"batchfit (find|selftest)|\.py\b")


def text(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def steps(block):
    """Each command, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def commands(page):
    return [command for block in blocks(page, "console") for command, _ in steps(block)]


def run(command):
    folder = shlex.quote(str(Path(sys.executable).parent))
    start = f'PATH={folder}:$PATH; batchfit() {{ {shlex.quote(sys.executable)} -m batchfit "$@"; }}'
    ran = subprocess.run(["bash", "-c", f"{start}; {{ {command}; }} 2>&1"], capture_output=True, encoding="utf-8")
    assert ran.returncode == 0 or "othing fits" in ran.stdout, ran.stdout
    return re.sub(r"^Waiting for .*\n| +$", "", ran.stdout, flags=re.MULTILINE)


def first_words(output):
    return set(re.findall(r"^[a-z]+", output, re.MULTILINE)) - {"warning"}


def worked(page):
    """Of the pages whose examples run searches, only that of `find` is not a long test."""
    trains = any(re.match(r"batchfit (find|selftest)|python ", command) for command in commands(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.long] if trains and page.name != "finding.md" else [])


@pytest.mark.parametrize("page", [worked(page) for page in PAGES if commands(page)])
def test_each_command_prints_what_is_shown(page):
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    for command, shown in (step for block in blocks(page, "console") for step in steps(block)):
        if command.startswith("cat ") and not Path(command[4:]).exists():
            Path(command[4:]).write_text(shown)
        printed = run(command)
        if os.environ.get("INSTA_UPDATE") == "always":
            page.write_text(text(page).replace(f"$ {command}\n{shown}", f"$ {command}\n{printed}", 1), encoding="utf-8")
        elif MEASURING.search(command):
            assert set() < first_words(shown) <= first_words(printed), printed
        else:
            assert printed == shown


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")], ids=lambda page: page.name)
def test_each_python_session_gives_what_is_shown(page):
    session = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, page.name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(session).failed == 0


def test_each_command_in_the_readmes_table_is_a_worked_example():
    shown = {command for page in PAGES for command in commands(page)}
    listed = set(re.findall(r"\| `(batchfit [^`]*)` \|", text(PAGES[0])))
    # That one never ends, and is tested in a browser.
    assert listed - shown == {"batchfit serve"}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*PAGES, ROOT / "ARCHITECTURE.md", ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"


@pytest.mark.parametrize("manifest", ["pyproject.toml", "crates/batchfit/Cargo.toml", "crates/cli/Cargo.toml"])
def test_a_registry_shows_no_link_that_needs_the_repository(manifest):
    manifest = ROOT / manifest
    page = manifest.parent / re.search(r'^readme = "(.*)"', text(manifest), re.MULTILINE)[1]
    assert re.findall(r"\]\((?!https://)", text(page)) == []

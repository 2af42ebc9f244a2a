"""The pages of `--report`, against the JSON of the same run."""

import sys
from pathlib import Path

import pytest
from support import MARKUP, assert_legible, assert_shows_estimate, command, figures, rows

WORKER = str(Path(__file__).parents[1] / "programs" / "worker.py")


@pytest.fixture
def report(page, batchfit, tmp_path):
    """Opens the report of a command, and returns its JSON."""

    def run(name, *words):
        printed = batchfit(name, "--json", "--report", "r.html", *words)
        page.goto((tmp_path / "r.html").as_uri())
        assert command(page) == ["batchfit", name, "--json", "--report", "r.html", *words]
        assert page.locator("script, link, img, [src], [href]").count() == 0
        assert_legible(page)
        return printed

    return run


def test_a_search(page, report):
    flags = "--host-memory 1GiB --worker --objective throughput --".split()
    found = report("find", *flags, sys.executable, WORKER, "1000")
    assert figures(page) == {
        key: (found[key], str(found[key])) for key in ("recommended", "largest", "smallest_failed")
    }
    assert [int(row[0]) for row in rows(page, "#trials")] == [trial["size"] for trial in found["trials"]]
    speeds = [[str(point["size"]), f"{point['samples_per_second']:.1f}"] for point in found["throughput"]]
    assert [row[:2] for row in rows(page, "#throughput")] == speeds != []

    failed = sum(trial["outcome"] != "fits" for trial in found["trials"])
    assert page.locator("#peaks .plot .mark").count() == len(found["trials"])
    assert page.locator("#peaks .plot .cross").count() == failed > 0
    # The worker spreads 12 GiB over 1000.5 samples.
    assert "adds about 12.3 MiB" in page.text_content("#peaks")


def test_nothing_fits_and_the_workloads_message_stays_text(page, report):
    message = f"CUDA out of memory. {MARKUP}"
    program = [sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", message]
    report("find", "--memory", "1GiB", "--start", "1", "--", *program)
    assert page.text_content("#verdict") == "Nothing fits"
    assert page.text_content("#trials .message") == message


def test_an_estimate(page, report, batchfit):
    words = "gpt2 --batch 16 --gpu t4".split()
    changes = report("estimate", *words)["changes"]
    assert_shows_estimate(page, batchfit, words)
    assert page.locator("#changes code").all_text_contents() == [" ".join(change["flags"]) for change in changes] != []
    assert page.locator("button").count() == 0

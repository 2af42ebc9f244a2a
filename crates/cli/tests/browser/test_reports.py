"""The pages of `--report`, against the JSON of the same run."""

import sys
from pathlib import Path

import pytest
from support import MARKUP, assert_legible, assert_shows_estimate, command, figures, rows

PROGRAMS = Path(__file__).parents[1] / "programs"


@pytest.fixture
def report(page, batchfit, tmp_path):
    """Opens the report of a command, and returns its JSON."""

    def run(name, *words):
        printed = batchfit(name, "--json", "--report", "r.html", *words)
        page.goto((tmp_path / "r.html").as_uri())
        # A program's own arguments are left out.
        own = words[: words.index("--") + 2] if "--" in words else words
        assert command(page)[: 5 + len(own)] == ["batchfit", name, "--json", "--report", "r.html", *own]
        assert page.locator("script, link, img, [src], [href]").count() == 0
        assert_legible(page)
        return printed

    return run


def test_a_search(page, report):
    flags = "--host-memory 1GiB --worker --objective throughput --".split()
    found = report("find", *flags, sys.executable, str(PROGRAMS / "worker.py"), "1000")
    assert figures(page) == {
        key: (found[key], str(found[key])) for key in ("recommended", "largest", "smallest_failed")
    }
    assert [int(row[0]) for row in rows(page, "#trials")] == [trial["size"] for trial in found["trials"]]
    speeds = [[str(point["size"]), f"{point['samples_per_second']:.1f}"] for point in found["throughput"]]
    assert [row[:2] for row in rows(page, "#throughput")] == speeds != []

    assert "Less than the largest" in page.inner_text("body") and found["recommended"] < found["largest"]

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


def test_a_tuning(page, report):
    options = report("tune", *"gpt2 --effective-batch 64 --gpu t4 --allow fp16".split())["options"]
    assert page.locator("#options .plot .mark").count() == len(options)
    assert page.locator("#options code").all_text_contents() == [" ".join(each["flags"]) for each in options[:5]]


def test_an_estimate(page, report, batchfit):
    words = "gpt2 --batch 16 --gpu t4".split()
    changes = report("estimate", *words)["changes"]
    assert_shows_estimate(page, batchfit, words)
    assert page.locator("#changes code").all_text_contents() == [" ".join(change["flags"]) for change in changes] != []
    assert page.locator("button").count() == 0


@pytest.mark.parametrize("target", [[], ["--target-len", "256"]])
def test_a_profile(page, report, target):
    worker = [sys.executable, str(PROGRAMS / "by_length.py")]
    profile = report("profile", "--host-memory", "1GiB", "--seq-len", "512", *target, "--worker", "--", *worker)
    limits = [int(cell) for row in rows(page, "#curve") for cell in row[1:]]
    assert limits == [point["max_batch"] for point in profile["curve"]]
    assert [int(row[0]) for row in rows(page, "#trials")] == [trial["size"] for trial in profile["trials"]]
    assert page.locator("#curve .mark").count() == page.locator("#peaks .mark").count() == len(profile["trials"])


def test_a_plan(page, report, tmp_path):
    (tmp_path / "lengths.csv").write_text(
        "source,target\n" + "".join(f"{n % 97 + 1},{n % 31 + 1}\n" for n in range(500))
    )
    plan = report("plan", "lengths.csv", "--max-tokens", "1024")
    assert figures(page) == {"steps": (plan["steps"], str(plan["steps"])), "examples": (500, "500")}
    assert sum(int(row[2]) for row in rows(page, "#batches")) == len(plan["batches"])
    assert sum(int(tip.split()[0]) for tip in page.locator("#lengths .column").all_text_contents()) == 2 * 500

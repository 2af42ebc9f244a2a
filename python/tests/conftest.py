import os
import pathlib
import subprocess
import sys
import tempfile

import pytest

CARD = pathlib.Path(__file__).parents[2] / "crates/cli/tests/gpu/card"
# TRL, sentence-transformers and diffusers are not installed for Python 3.10.
NEWER = [
    "test_coupling.py",
    "test_data_files.py",
    "test_effective_batch.py",
    "test_other_libraries.py",
    "test_recipes.py",
    "test_trl.py",
]
collect_ignore = NEWER if sys.version_info < (3, 11) else []


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("BATCHFIT_LONG_TESTS"):
        pytest.skip("long: set BATCHFIT_LONG_TESTS=1, as `cargo xtask test --long` does")


def pytest_terminal_summary(terminalreporter):
    for name in collect_ignore:
        terminalreporter.write_line(f"skipped: {name} needs Python 3.11")


@pytest.fixture(autouse=True)
def own_surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("BATCHFIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    # Tests run side by side, and their models are too small to gain from threads.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(os.path.abspath, os.environ.get("PYTHONPATH", ".").split(os.pathsep)))
    )
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Gives the processes that the test starts simulated cards of these sizes in MiB. Returns the driver's folder."""
    if sys.platform != "linux":
        pytest.skip("the simulated card needs Linux")
    subprocess.run(["cc", "-shared", "-fPIC", CARD / "nvml.c", "-o", tmp_path / "libnvidia-ml.so.1"], check=True)
    # Under /dev, which the guard leaves open, as it does for a real card.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:

        def plug_in(*sizes, has=(), torch_reaches=True):
            folder = pathlib.Path(name)
            (folder / "cards").write_text("".join(f"GPU-c{line}de {mib} 100 -1\n" for line, mib in enumerate(sizes)))
            for trait in has:
                (folder / trait).touch()
            monkeypatch.setenv("STAND_IN_GPUS", name)
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
            if "rocm" not in has:
                monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
            if torch_reaches:
                monkeypatch.setenv("PYTHONPATH", str(CARD), prepend=os.pathsep)
            return folder

        yield plug_in

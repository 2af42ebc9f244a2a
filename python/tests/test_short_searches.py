"""What keeps a search of a PyTorch module short, and the modules for which it must not be."""

import mmap
import random
import sys

import pytest
import torch

import batchfit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the heap that is read is glibc's")
MIB = 1 << 20


class Wide(torch.nn.Module):
    """Each sample takes some mebibytes, and little time."""

    def __init__(self, width=lambda: MIB, keeps=None):
        super().__init__()
        self.layer, self.width, self.keeps, self.kept = torch.nn.Linear(8, 1), width, keeps, ()

    def forward(self, x):
        if self.keeps:
            self.kept = (*self.kept, self.keeps())
        return (self.layer(x).expand(-1, self.width()) * 2).relu().sum()


def find(model, **options):
    return batchfit.find(model, (-1, 8), **{"memory": "1200MiB", "progress": False, **options})


def steps_run(report, purpose):
    return [trial.steps_run for trial in report.trials if trial.purpose == purpose and trial.outcome == "fits"]


def test_a_small_trial_forecasts_the_limit_and_no_step_runs_that_would_only_repeat():
    lines = []
    report = find(Wide(), verbose=True, progress=lines.append)
    sizes = [trial.size for trial in report.trials if trial.purpose == "search"]
    assert sizes[0] == 5 and abs(sizes[1] - report.largest) <= 2 and report.largest > 20
    assert steps_run(report, "search")[:2] == [2, 1] and steps_run(report, "confirm") in ([3], [4])
    assert report.confirmed and report.smallest_failed == report.largest + 1
    phases = [[part.rsplit(" ", 2)[0] for part in line.strip().split(", ")] for line in lines if line.startswith("  s")]
    assert phases[0] == ["start", "import", "build"]
    assert phases[-1][:6] == ["start", "import", "build", "step 1", "step 2", "step 3"]


def test_the_state_that_an_earlier_trial_made_counts_in_a_trial_of_one_step():
    def heavy():
        return torch.nn.Sequential(
            torch.nn.Linear(8, 4096), torch.nn.Linear(4096, 4096), torch.nn.Linear(4096, 8), Wide()
        )

    short, whole = (find(heavy, confirm=False, max=20, headroom=0, steps=steps).trials[-1] for steps in (2, 3))
    assert (short.size, short.steps_run, whole.size, whole.steps_run) == (20, 1, 20, 3)
    # Adam's state is 128 MiB of it.
    assert abs(short.peak_bytes - whole.peak_bytes) < 16 * MIB


@pytest.mark.parametrize(
    "model",
    [
        Wide(keeps=lambda: torch.ones(MIB // 8)),
        Wide(keeps=lambda: mmap.mmap(-1, MIB // 2, mmap.MAP_PRIVATE)),
        Wide(width=lambda: random.choice([MIB] * 99 + [8])),
        Wide(width=lambda: MIB + 0 * int(torch.randint(2, ()))),
    ],
    ids=["leaks", "leaks mappings", "draws in Python", "draws in torch"],
)
def test_a_module_whose_next_step_may_differ_is_confirmed_in_full(model):
    assert min(steps_run(find(model, max=8), "confirm")) >= 8


@pytest.mark.parametrize(
    "place", ["attribute", *(pytest.param(it, marks=pytest.mark.long) for it in ("buffer", "closure"))]
)
def test_a_module_that_takes_more_every_sixth_step_is_sized_for_that_step(place):
    seen = [0]

    class Periodic(Wide):
        def __init__(self):
            super().__init__()
            self.steps = 0
            self.register_buffer("taken", torch.zeros(()))

        def forward(self, x):
            self.steps += place == "attribute"
            self.taken += place == "buffer"
            seen[0] += place == "closure"
            is_sixth = (self.steps + int(self.taken) + seen[0]) % 6 == 0
            return super().forward(x.repeat(3, 1) if is_sixth else x)

    report = find(Periodic(), memory="960MiB")
    assert report.confirmed and min(steps_run(report, "confirm")[-1:]) >= 8
    assert report.recommended * 3 <= max(trial.size for trial in report.trials if trial.outcome == "fits") * 1.1


def test_a_module_that_profiles_itself_is_searched_all_the_same():
    class Profiled(Wide):
        def forward(self, x):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
                return super().forward(x)

    assert find(Profiled(), max=8, confirm=False).largest == 8


def test_a_failure_in_backward_strands_nothing():
    class Hungry(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            if len(gradient) > 20:
                torch.empty(1 << 40)
            return gradient

    class Branched(Wide):
        def forward(self, x):
            # The first branch still waits for its turn when the second fails.
            return super().forward(x) + Hungry.apply(self.layer(x)).sum()

    report = find(Branched(), confirm=False, headroom=0, max=40, tolerance=0)
    assert report.largest == 20 and not report.warnings
    peaks = {trial.size: trial.peak_bytes for trial in report.trials if trial.outcome == "fits"}
    assert min(peaks, key=peaks.get) == 5 and peaks[20] - peaks[5] < 15 * 14 * MIB

"""One tool's search, or one training run, as a script of its own. Its last line is its result, as JSON.

python finders.py TOOL MODEL
python finders.py train MODEL BATCH
"""

import json
import resource
import sys
from collections.abc import Callable
from typing import Any

from workloads import WORKLOADS, Workload

Result = dict[str, Any]
TRAINING_STEPS = 20
# What Lightning's Tuner runs at each size, and so what accelerate's finder is given too.
PEERS_STEPS = 3


def limit_data(workload: Workload) -> None:
    """The peers have no budget, and know a CPU's limit only by an allocation that fails."""
    resource.setrlimit(resource.RLIMIT_DATA, (workload.budget, workload.budget))


def with_batchfit(workload: Workload, **options: Any) -> Any:
    import batchfit

    lengths: dict[str, Any] = {} if workload.shape else {"seq_len": workload.seq_len}
    return batchfit.find(workload.build, workload.shape, memory=workload.budget, cache=False, **lengths, **options)


def defaults(workload: Workload) -> Result:
    report = with_batchfit(workload, verbose=True)
    purposes = [trial.purpose for trial in report.trials]
    return {"size": report.recommended, "trials": purposes.count("search"), "confirmations": purposes.count("confirm")}


def same_work(workload: Workload) -> Result:
    """batch-finder's: one forward and backward pass, the exact size, no headroom and no confirmation."""
    limit_data(workload)
    options = {"optimizer": None, "steps": 1, "confirm": False, "tolerance": 0, "headroom": 0}
    return {"size": with_batchfit(workload, verbose=True, **options).largest}


def batch_finder(workload: Workload) -> Result:
    from batch_finder import find_max_minibatch

    limit_data(workload)
    if workload.shape:
        return {"size": find_max_minibatch(workload.build, input_shapes=workload.shape)[0]}
    lengths, names = {"seq_len": workload.seq_len}, list(workload.input_names)
    return {"size": find_max_minibatch(workload.build, "batch_size", lengths, forward_params=names)}


def lightning_tuner(workload: Workload) -> Result:
    import lightning
    import torch
    from lightning.pytorch.tuner import Tuner

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model, self.batch_size = workload.build(), 2

        def training_step(self, rows: Any) -> Any:
            return workload.loss(self.model, len(rows))

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), lr=1e-5)

        def train_dataloader(self) -> Any:
            return torch.utils.data.DataLoader(range(100_000), batch_size=self.batch_size)

    limit_data(workload)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=1)
    return {"size": Tuner(trainer).scale_batch_size(Module())}


def accelerate_finder(workload: Workload) -> Result:
    from accelerate.utils import find_executable_batch_size

    limit_data(workload)
    model = workload.build()

    def attempt(size: int) -> int:
        model.zero_grad()
        workload.train(model, size, PEERS_STEPS)
        return size

    return {"size": find_executable_batch_size(attempt)()}


def train(workload: Workload, size: int) -> Result:
    """The largest resident size over the budget. The run ends once that is above 1, and fails a third further on."""
    most = workload.budget * 4 // 3
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))

    def peak_share() -> float:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM")) / workload.budget

    def stay_within() -> None:
        if peak_share() > 1:
            raise MemoryError

    try:
        workload.train(workload.build(), size, TRAINING_STEPS, stay_within)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        return {"peak": peak_share(), "survives": False}
    return {"peak": peak_share(), "survives": True}


TOOLS: dict[str, Callable[[Workload], Result]] = {
    "batchfit": defaults,
    "same work": same_work,
    "batch-finder": batch_finder,
    "Lightning": lightning_tuner,
    "accelerate": accelerate_finder,
}

if __name__ == "__main__":
    tool, chosen = sys.argv[1], WORKLOADS[sys.argv[2]]
    print(f"\n{json.dumps(train(chosen, int(sys.argv[3])) if tool == 'train' else TOOLS[tool](chosen))}")

"""Real Lightning runs, with the sizes that batchfit gives them."""

import sys

import cloudpickle
import lightning
import pytest
import torch
from small import QUICK, fail_above
from torch.utils.data import DataLoader, TensorDataset

import batchfit
from batchfit._integrations.lightning.feeds import Owner

ROWS = TensorDataset(torch.rand(96, 4))
MIB = 1 << 20


def trainer_with(**more):
    return lightning.Trainer(**{"max_epochs": 1, "logger": False, "enable_progress_bar": False, **more})


def module_with(training, validation=None, width=1):
    """It runs out of memory above these batches."""

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(4, width), set()

        def training_step(self, batch, index):
            fail_above(len(batch[0]), training)
            self.seen.add(len(batch[0]))
            return self.layer(batch[0]).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters())
            self.planned = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=self.planned)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    class Validating(Module):
        outputs = None

        def validation_step(self, batch, index):
            fail_above(len(batch[0]), validation)
            self.outputs = self.outputs or []
            self.outputs.append(batch[0])
            self.log("loss", self.layer(batch[0]).sum())

        def on_validation_epoch_end(self):
            # The outputs of all batches are there, also in a trial.
            fail_above(0 if self.trainer.sanity_checking else len(ROWS) - len(torch.cat(self.outputs)), 0)
            self.outputs.clear()

    return Validating() if validation else Module()


class Data(lightning.LightningDataModule):
    def __init__(self, batch_size=24, eval_batch_size=1):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        self.rows = TensorDataset(torch.rand(96, 4))

    def train_dataloader(self):
        return DataLoader(self.rows, self.hparams.batch_size)

    def val_dataloader(self):
        return DataLoader(self.rows, self.hparams.eval_batch_size)


@pytest.fixture(autouse=True)
def by_value():
    """As for a script's own classes."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.mark.long
def test_a_run_builds_its_schedule_from_the_new_sizes():
    module, data, trainer, state = module_with(9, 13), Data(), trainer_with(), torch.get_rng_state
    before = state()
    report = batchfit.fit_lightning(trainer, module, data, **QUICK)
    assert (data.hparams.batch_size, trainer.accumulate_grad_batches, data.hparams.eval_batch_size) == (8, 3, 13)
    assert torch.equal(before, state()) and not hasattr(data, "rows") and not report.warnings
    trainer.fit(module, data)
    assert trainer.global_step == module.planned == 4


def test_a_loader_made_in_init_or_given_only_to_fit_gets_the_size():
    module, trainer, made, given = module_with(9), trainer_with(), DataLoader(ROWS, 24), DataLoader(ROWS, 12)
    module.batch_size, module.train_dataloader = 24, lambda: made
    batchfit.fit_lightning(trainer, module, keep_effective_batch=False, **QUICK)
    assert (made.batch_size, len(next(iter(made))[0]), module.batch_size) == (9, 9, 9)
    trainer.fit(module, given)
    assert module.seen == {9, 96 % 9} and "fit" not in vars(trainer)


def test_callbacks_are_counted_and_write_nothing(tmp_path):
    class Writer(lightning.Callback):
        def on_train_batch_end(self, *_):
            (tmp_path / "written").touch()

    callbacks = lightning.pytorch.callbacks
    averaging = [callbacks.WeightAveraging(), callbacks.StochasticWeightAveraging(0.1, swa_epoch_start=5)]
    writing = [Writer(), callbacks.ModelCheckpoint(tmp_path / "saved", every_n_train_steps=1)]
    trainer = trainer_with(callbacks=[*averaging, *writing], logger=True, max_epochs=9)
    report = batchfit.fit_lightning(trainer, module_with(9, width=5 * MIB), DataLoader(ROWS, 1), **QUICK)
    # Gradients, momentum and two averages, of 100 MiB each.
    assert report.trials[0].peak_bytes - report.memory[0]["loaded_bytes"] > 400 * MIB
    assert [path.name for path in tmp_path.iterdir()] == ["cache"] and averaging[0]._average_model is None


@pytest.mark.long
def test_one_attribute_for_both_loaders_has_to_fit_both_and_manual_optimization_keeps_its_batch():
    class Shared(Data):
        def val_dataloader(self):
            return DataLoader(self.rows, 2 * self.hparams.batch_size)

    data, module = Shared(), module_with(9, 11)
    batchfit.fit_lightning(trainer_with(), module, data, keep_effective_batch=False, **QUICK)
    assert data.hparams.batch_size == 5
    module.automatic_optimization = False
    with pytest.raises(batchfit.UsageError, match="manual optimization"):
        batchfit.fit_lightning(trainer_with(), module, DataLoader(ROWS, 16), **QUICK)


@pytest.mark.long
def test_a_module_that_reads_its_size_and_its_trainer_and_grows_in_setup():
    class Own(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.batch_size, self.net, self.rows, self.outputs = 12, torch.nn.Sequential(), ROWS, {"all": [[]]}

        def setup(self, stage):
            self.net.append(torch.nn.Linear(4, 9))
            self.part, _ = torch.utils.data.random_split(self.rows, [72, 24])

        def train_dataloader(self):
            return DataLoader(self.part, self.batch_size)

        def training_step(self, batch, index):
            # From its second batch, a trial holds the outputs of nearly a whole epoch.
            assert index == 0 or len(self.outputs["all"][0]) >= 72 // self.batch_size - 4 or hasattr(self, "is_real")
            fail_above(self.batch_size, 5)
            self.outputs["all"][0].append(self.net(batch[0].view(self.batch_size, 4)).square().mean())
            return self.outputs["all"][0][-1]

        def on_train_end(self):
            assert self.trainer.checkpoint_callback

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters())
            return [optimizer], [torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.max_steps)]

    module, trainer = Own(), trainer_with(max_steps=50, limit_train_batches=2)
    batchfit.fit_lightning(trainer, module, **QUICK)
    assert (module.batch_size, trainer.limit_train_batches, len(module.net)) == (4, 6, 0)
    module.is_real = True
    trainer.fit(module)
    assert trainer.global_step == 2


def test_a_loader_made_in_setup_follows_its_attribute():
    class InSetup(Data):
        def setup(self, stage):
            self.loader = DataLoader(ROWS, self.hparams.batch_size)

        def train_dataloader(self):
            return self.loader

    feed = Owner(InSetup(), None, ["batch_size"]).feed("train_dataloader")
    assert (feed.attribute, feed.is_stored) == ("batch_size", False)


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        (lambda self: DataLoader(ROWS, 4), "does not take its batch size from `batch_size`"),
        (lambda self: DataLoader(ROWS, self.hparams.batch_size * 2), "works its batch size out"),
        (lambda self: DataLoader(ROWS, batch_sampler=[[0, 1]]), "no batch size to set"),
        (lambda self: {"a": DataLoader(ROWS)}, "one torch DataLoader"),
        (lightning.LightningDataModule.train_dataloader, "give fit_lightning the loaders"),
    ],
)
def test_a_size_that_would_not_reach_the_loader_is_refused(hook, words):
    data = type("Other", (Data,), {"train_dataloader": hook})()
    with pytest.raises(batchfit.UsageError, match=words):
        batchfit.fit_lightning(trainer_with(), module_with(9), data)

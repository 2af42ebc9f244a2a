"""Finds the largest batch that your model can run on your device.

`find` measures it, `estimate` predicts it, `tune` finds the fastest settings around it, `profile` and `plan` vary it
with the examples' lengths, and `resolve` writes it into a config. Only the names in `__all__` are public.

Importing this package imports neither torch nor transformers.
"""

from ._api.batch_finder import (
    CONSTRAINTS_KEY,
    DEFAULT_FORWARD_PARAMS_CAUSAL_LM,
    FINDER_CONSTRAINTS_KEY,
    find_max_minibatch,
)
from ._api.find import find, find_command
from ._api.launched import trial_step
from ._api.predictions import estimate, tune
from ._api.profile import Profile, profile
from ._api.resolve import Resolution, ResolvedConfig, resolve, resolve_file
from ._batching.fallback import Fallback
from ._batching.generate import generate
from ._batching.plan import Plan, PlanSummary, plan
from ._batching.steps import loss_weights
from ._batching.stream import Stream, plan_stream
from ._bridge.errors import BatchfitError, NothingFitsError, UsageError, WorkloadError
from ._bridge.results import Estimate, Remedy, Report, TrainerReport, Trial, TunedOption, Tuning
from ._core import __version__
from ._integrations.lightning.fit import fit_lightning
from ._integrations.transformers.arguments import fit_training_arguments
from ._integrations.transformers.fit import fit_trainer
from ._integrations.transformers.plan import plan_trainer

__all__ = [
    "CONSTRAINTS_KEY",
    "DEFAULT_FORWARD_PARAMS_CAUSAL_LM",
    "FINDER_CONSTRAINTS_KEY",
    "BatchfitError",
    "Estimate",
    "Fallback",
    "NothingFitsError",
    "Plan",
    "PlanSummary",
    "Profile",
    "Remedy",
    "Report",
    "Resolution",
    "ResolvedConfig",
    "Stream",
    "TrainerReport",
    "Trial",
    "TunedOption",
    "Tuning",
    "UsageError",
    "WorkloadError",
    "__version__",
    "estimate",
    "find",
    "find_command",
    "find_max_minibatch",
    "fit_lightning",
    "fit_trainer",
    "fit_training_arguments",
    "generate",
    "loss_weights",
    "plan",
    "plan_stream",
    "plan_trainer",
    "profile",
    "resolve",
    "resolve_file",
    "trial_step",
    "tune",
]

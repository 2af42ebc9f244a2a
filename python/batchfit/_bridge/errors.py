"""The package's exceptions."""

from .results import Report


class BatchfitError(Exception):
    """The base of batchfit's exceptions."""


class UsageError(BatchfitError, ValueError):
    """A setting or an input is wrong. The message names the cause and the next step."""


class WorkloadError(BatchfitError, RuntimeError):
    """The model failed for a reason other than its size, or the size did not reach it. The message says which.

    Attributes:
        report: The trials and the bounds until then, if a search had any.
    """

    report: Report | None = None


class NothingFitsError(BatchfitError, RuntimeError):
    """A size had to be chosen, and none fits. `find` and `estimate` say so in their results instead."""


# Tracebacks and pickles then give the name under which to catch them.
for kind in (BatchfitError, UsageError, WorkloadError, NothingFitsError):
    kind.__module__ = "batchfit"

"""The package's exceptions."""


class BatchfitError(Exception):
    """The base of batchfit's exceptions."""


class UsageError(BatchfitError, ValueError):
    """A setting or an input is wrong. The message names the cause and the next step."""


class WorkloadError(BatchfitError, RuntimeError):
    """The model failed for a reason other than its size. The message holds its traceback."""


class NothingFitsError(BatchfitError, RuntimeError):
    """A size had to be chosen, and none fits. `find` and `estimate` say so in their results instead."""


# Tracebacks and pickles then give the name under which to catch them.
for kind in (BatchfitError, UsageError, WorkloadError, NothingFitsError):
    kind.__module__ = "batchfit"

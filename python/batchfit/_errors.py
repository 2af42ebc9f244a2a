"""The package's exceptions. They match the command's exit codes."""


class BatchfitError(Exception):
    """The base of batchfit's exceptions."""


class UsageError(BatchfitError, ValueError):
    """A setting or an input is wrong. The message names the cause and the next step."""


class WorkloadError(BatchfitError, RuntimeError):
    """The model failed for a reason other than its size. The message holds its traceback."""


class NothingFitsError(BatchfitError, RuntimeError):
    """A size had to be chosen, and none passed."""

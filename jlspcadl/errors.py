"""Exceptions whose messages are shown to users."""


class InputError(ValueError):
    """Raised for invalid data, settings or model files.

    The message is one line that states the cause and the remedy. Commands exit with status 2, and flows do
    not retry.
    """


class BackboneError(InputError):
    """Raised when a pretrained backbone cannot be loaded, which is no fault of the samples."""


class RunFailedError(Exception):
    """Raised when folds fail. The message lists each with its stage and cause, and the rerun command."""


class ModelRejectedError(RunFailedError):
    """A model was trained, but the promotion check did not let it replace the current one."""


class RunCancelledError(RunFailedError):
    """Raised when the flow run is cancelled in Prefect."""


class WorkerLostError(Exception):
    """Raised when a stage's worker dies on every attempt, or the cluster has no workers."""

"""The tasks that start a run. Call them in the flow's process: workers may lack access to the data."""

from jlspcadl._core.parallel import use_threads
from jlspcadl.errors import InputError
from jlspcadl.evaluation.splits import SplitPlan
from jlspcadl.reading import ReadOptions
from jlspcadl.runs.folds import Fold
from jlspcadl.runs.inputs import SortedDataset, StoredData, compute_split, compute_split_id
from jlspcadl.runs.progress import ProgressCallback
from jlspcadl.runs.sources import read_run_data
from jlspcadl.settings import Settings
from jlspcadl.store.commits import commit_stage
from jlspcadl.store.files import Store
from jlspcadl.store.leases import acquire_process_lease
from jlspcadl.tasks.definition import COMMIT_OPTIONS, define_task


@define_task("load", COMMIT_OPTIONS)
def load(
    data: str | SortedDataset, store: str, reading: ReadOptions | None = None, lease: str | None = None
) -> StoredData:
    """Read a dataset and commit its samples and labels to a store.

    Parameters
    ----------
    data : str or SortedDataset
        A path, the name of a built-in dataset such as `"digits"`, or data that is already read.
    store : str
        Store directory or fsspec URL. It is created if it does not exist.
    reading : ReadOptions, default=None
        Input options, such as the label column. None uses the defaults.
    lease : str, default=None
        Id of the lease that protects the stages from `jlspcadl clean`. None acquires a lease that lasts
        until the calling process exits.

    Returns
    -------
    data : StoredData
        The committed samples and labels, to pass to `split`.
    """
    if not isinstance(data, SortedDataset):
        data = SortedDataset(read_run_data([data], reading or ReadOptions(), None, ProgressCallback()))
    target = Store.from_address(store)
    stage_ids = data.compute_stage_ids()
    target.initialize()
    lease = lease or acquire_process_lease(target, data.checksum).id
    with use_threads():
        samples = commit_stage(target, stage_ids["load"], data.build_samples_output, lease)
    labels = commit_stage(target, stage_ids["labels"], data.build_labels_output, lease)
    return StoredData(samples, labels, lease)


@define_task("split", COMMIT_OPTIONS)
def split(
    data: StoredData,
    folds: int = 10,
    seed: int = 0,
    given: bool = False,
    set_aside: bool = False,
    group_duplicates: bool = True,
    repeats: int = 1,
) -> list[Fold]:
    """Assign each sample to a test fold and commit the assignment.

    Parameters
    ----------
    data : StoredData
        The result of `load`.
    folds : int, default=10
        Number of stratified folds. Samples of one group, and exact duplicates, stay in one fold.
    seed : int, default=0
        Random seed for the split, and the `random_state` of each fold's settings.
    given : bool, default=False
        If True, ignore `folds` and return one fold that tests on the predefined test split, if any.
    set_aside : bool, default=False
        If True, exclude a holdout set from all folds.
    group_duplicates : bool, default=True
        If True, near-duplicates also stay in one fold.
    repeats : int, default=1
        Number of different splits, whose folds are numbered consecutively. It must be 1 if `given` or
        `set_aside` is True.

    Returns
    -------
    folds : list of Fold
        The folds, numbered from 1, to pass to the tasks in `jlspcadl.tasks.stages`.
    """
    if repeats != 1 and (repeats < 1 or given or set_aside):
        raise InputError(f"repeats is {repeats}. It must be positive, and 1 if given or set_aside is True.")
    plan = SplitPlan(1 if given else folds, seed, given, set_aside, group_duplicates, repeats)
    with use_threads():
        stage_id = compute_split_id(data.labels.id, plan)
        commit = commit_stage(data.samples.store, stage_id, lambda: compute_split(data, plan), data.lease)
    settings = Settings(random_state=seed, group_duplicates=group_duplicates)
    numbers = range(1, repeats * plan.folds + 1)
    return [Fold(number, data, commit, f"fold {number}", settings) for number in numbers]

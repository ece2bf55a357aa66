"""Progress state of a run, and the callback interface that reports it."""

from dataclasses import dataclass, field
from statistics import fmean, median_low

from jlspcadl.store.runs import FoldRecord


@dataclass
class FoldProgress:
    title: str
    record: FoldRecord
    completed_count: int = 0
    """The number of stages reused or fitted so far."""
    fitted_count: int = 0
    running_stage: str | None = None
    has_ended: bool = False
    error: BaseException | None = None

    def start_stage(self, stage: str) -> None:
        self.running_stage = self.record.pending = stage
        self.record.failure = None
        self.record.finished = False

    def record_stage(self, stage: str, stage_id: str) -> None:
        stages = self.record.stages
        if stages.get(stage, stage_id) != stage_id:
            # The recorded downstream stages depend on a different output.
            for stale in list(stages)[list(stages).index(stage) :]:
                del stages[stale]
            self.record.finished = False
        stages[stage] = stage_id

    def mark_ended(self) -> None:
        self.has_ended = True
        self.running_stage = None
        self.record.finished = not self.error
        if not self.error:
            self.record.pending = self.record.failure = None


@dataclass
class RunProgress:
    stages: list[str]
    """The stages of each fold, in order."""
    folds: list[FoldProgress]
    worker_count: int = 1
    stage_durations: dict[str, list[float]] = field(default_factory=dict)
    """Measured durations in seconds, by stage name."""

    def compute_completed_fraction(self) -> float:
        total = len(self.stages)
        done = (total if fold.has_ended and not fold.error else fold.completed_count for fold in self.folds)
        return sum(done) / (total * len(self.folds))

    def estimate_remaining_seconds(self) -> float | None:
        """Extrapolate from the stage durations so far. Return None if there are none."""
        if not self.stage_durations:
            return None
        # The median ignores each worker's first call of a stage, which also imports or compiles code.
        medians = {stage: median_low(durations) for stage, durations in self.stage_durations.items()}
        default = fmean(medians.values())
        pending = [self.stages[fold.completed_count :] for fold in self.folds if not fold.has_ended]
        total = sum(medians.get(name, default) for stages in pending for name in stages if name != "features")
        return total / max(1, min(self.worker_count, len(pending)))


class ProgressCallback:
    """A no-op base class, with subclasses for the terminal and the Prefect UI."""

    def report_read_progress(self, done: int, total: int | None) -> None:
        """Called while a source is read. `total` is None if it is unknown."""

    def report_embedding_progress(self, done: int, total: int) -> None:
        """Called while a backbone embeds the `total` images that the store has no embeddings of."""

    def log_message(self, text: str) -> None:
        """Called with each informational message or warning."""

    def report_fold_progress(self, progress: RunProgress, fold: FoldProgress) -> None:
        """Called whenever `fold` starts a stage, finishes one or fails."""

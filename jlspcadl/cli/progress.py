"""Run progress on standard error: progress bars on a terminal, and log lines otherwise."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.text import Text

from jlspcadl.cli.terminal import escape_control_characters
from jlspcadl.runs.progress import FoldProgress, ProgressCallback, RunProgress

_LOG_INTERVAL_SECONDS = 15


class TerminalProgress(ProgressCallback):
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._total_bar = self._bars.add_task("starting", total=None, detail="")
        self._fold_bars: dict[str, TaskID] = {}
        self._last_log_time = time.monotonic()

    def __enter__(self) -> TerminalProgress:
        self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def report_read_progress(self, done: int, total: int | None) -> None:
        detail = f"{done:,} of {total:,}" if total else f"{done:,}"
        self._bars.update(self._total_bar, description="reading", completed=done, total=total, detail=detail)

    def report_embedding_progress(self, done: int, total: int) -> None:
        detail = f"{done:,} of {total:,} new images"
        self._bars.update(
            self._total_bar, description="embedding", completed=done, total=total, detail=detail
        )
        if done == total or self._is_log_due():
            self.log_message(f"Embedded {detail}.")

    def _is_log_due(self) -> bool:
        return (
            not self._console.is_terminal and time.monotonic() > self._last_log_time + _LOG_INTERVAL_SECONDS
        )

    def log_message(self, text: str) -> None:
        self._last_log_time = time.monotonic()
        self._console.print(Text(escape_control_characters(text)), soft_wrap=True)

    def report_fold_progress(self, progress: RunProgress, fold: FoldProgress) -> None:
        seconds = progress.estimate_remaining_seconds()
        fraction = progress.compute_completed_fraction()
        eta = f"about {timedelta(seconds=round(seconds))} left" if seconds else ""
        suffix = f", {eta}" if eta else ""
        self._bars.update(self._total_bar, description="all", completed=fraction, total=1, detail=eta)
        if fold.has_ended:
            if fold.title in self._fold_bars:
                self._bars.remove_task(self._fold_bars.pop(fold.title))
            state = "done" if fold.fitted_count else "reused"
            state = f"failed at {fold.record.pending}" if fold.error else state
            self.log_message(f"{fold.title}: {state}{suffix}")
            return
        if fold.title not in self._fold_bars:
            title = escape_control_characters(fold.title)
            self._fold_bars[fold.title] = self._bars.add_task(title, total=len(progress.stages), detail="")
        bar = self._fold_bars[fold.title]
        self._bars.update(bar, completed=fold.completed_count, detail=fold.running_stage)
        if self._is_log_due():
            self.log_message(f"{fold.title}: {fold.running_stage}{suffix}")

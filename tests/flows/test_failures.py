"""After each failure, the results equal the reference run's and no committed stage is fitted twice."""

import errno
import os
import resource
import shlex
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from jlspcadl.errors import InputError
from jlspcadl.evaluation.results import open_run
from jlspcadl.flows.pipeline import cross_validate, rerun
from jlspcadl.store.commits import list_fit_attempts
from jlspcadl.store.files import Store


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def get_first_chunk(store_path, commit):
    return min((store_path / commit.directory).glob("*/c.*"))


@pytest.fixture
def finished_run(reference_run, store_path):
    shutil.copytree(reference_run.store.address, store_path)
    return open_run(store_path, reference_run.manifest.name)


def list_workers(command):
    """Workers are forked by a child of the command."""
    return [process for child in command.process.children() for process in child.children()]


def test_cv_corrupt_stages_recomputes_only_those(
    finished_run, store_path, start_command, strokes_file, assert_matches_reference_run
):
    stage_keys = (1, "projection"), (2, "dictionary"), (3, "features"), (3, "codes"), (2, "evaluate")
    deleted, truncated, flipped, flipped_marker, empty_marker = corrupt_commits = [
        finished_run.output(*key) for key in stage_keys
    ]
    get_first_chunk(store_path, deleted).unlink()
    os.truncate(get_first_chunk(store_path, truncated), 10)
    flip_bit(get_first_chunk(store_path, flipped))
    flip_bit(store_path / "stages" / flipped_marker.id / "commit-1.json")
    os.truncate(store_path / "stages" / empty_marker.id / "commit-1.json", 0)
    command = start_command("cv", strokes_file, "--folds", 3).wait_for_exit()
    assert command.stderr.count("is damaged and will be recomputed") == 5
    assert_matches_reference_run(refitted=[commit.id for commit in corrupt_commits])


def test_cv_stage_corrupted_mid_run_is_detected_and_recomputed(
    start_command, strokes_file, lock_stage, get_stage_directory, reference_run, assert_matches_reference_run
):
    lock = lock_stage(2, "dictionary")
    command = start_command("cv", strokes_file, "--folds", 3, "--workers", 1)
    command.wait_until(lock.is_stage_pending)
    flip_bit(next(get_stage_directory(2, "projection").glob("attempt-*/projected/c.*")))
    lock.release()
    assert "'fold 2: projection' is damaged" in command.wait_for_exit().stderr
    assert_matches_reference_run(refitted=[reference_run.read_record(2).stages["projection"]])


def test_rerun_corrupt_samples_restores_only_from_unchanged_source(
    finished_run, store_path, tmp_path, make_stroke_images, assert_matches_reference_run
):
    images, labels = make_stroke_images()
    np.savez(tmp_path / "data.npz", X=images, y=labels)
    cross_validate(str(tmp_path / "data.npz"), str(store_path), folds=3)
    load = finished_run.manifest.inputs["load"]
    next((store_path / "stages" / load).glob("attempt-*/samples/c.*")).unlink()
    np.savez(tmp_path / "data.npz", X=images // 2, y=labels)
    with pytest.raises(InputError, match="its source has changed"):
        rerun(finished_run.manifest.name, str(store_path))
    np.savez(tmp_path / "data.npz", X=images, y=labels)
    rerun(finished_run.manifest.name, str(store_path))
    assert_matches_reference_run(refitted=[load])


def test_cv_failed_fold_is_reported_and_rerun_from_stored_data(
    start_command,
    start_program,
    strokes_file,
    tmp_path,
    store_path,
    get_stage_directory,
    assert_matches_reference_run,
    prefect_client,
    read_store_flow_runs,
):
    data = shutil.copy(strokes_file, tmp_path)
    blocking_file = get_stage_directory(2, "dictionary")
    blocking_file.touch()
    failed = start_command("cv", data, "--folds", 3, "--json").wait_for_exit(1)
    assert (
        "fold 2 failed at dictionary: FileExistsError" in failed.stderr and "Traceback" not in failed.stderr
    )
    assert failed.json["accuracy"] is None and [fold["fold"] for fold in failed.json["folds"]] == [1, 3]
    [(flow_run, tasks)] = read_store_flow_runs(prefect_client, store_path)
    assert flow_run.state.is_failed() and tasks.pop("fold 2: dictionary") == "FAILED"
    assert set(tasks.values()) == {"COMPLETED"}
    status = start_program("jlspcadl", "status").wait_for_exit().stdout
    assert "2/3" in status and "Fold 2 failed at dictionary" in status

    blocking_file.unlink()
    Path(data).write_bytes(b"no longer the data")
    resume_arguments = shlex.split(failed.stderr.partition("To resume: jlspcadl")[2])
    assert resume_arguments[:4] == ["rerun", failed.json["run"], "--fold", "2"]
    resumed = start_command(*resume_arguments, "--json").wait_for_exit().json
    assert [fold["reused"] for fold in resumed["folds"]] == [True, False, True]
    assert_matches_reference_run()


def test_cv_worker_killed_in_last_fold_completes(
    start_command,
    strokes_file,
    lock_stage,
    store_path,
    assert_matches_reference_run,
    prefect_client,
    read_store_flow_runs,
):
    lock = lock_stage(3, "codes")
    command = start_command("cv", strokes_file, "--folds", 3, "--workers", 1)
    command.wait_until(lock.is_stage_pending)
    [worker] = list_workers(command)
    worker.kill()
    lock.release()
    command.wait_for_exit()
    assert_matches_reference_run()
    assert {len(attempts) for attempts in list_fit_attempts(Store.from_address(store_path)).values()} == {1}
    [(flow_run, tasks)] = read_store_flow_runs(prefect_client, store_path)
    assert flow_run.state.is_completed() and set(tasks.values()) == {"COMPLETED"}


def test_cv_repeatedly_killed_worker_fails_fold(
    start_command, strokes_file, lock_stage, store_path, prefect_client, read_store_flow_runs
):
    lock = lock_stage(1, "select")
    command = start_command("cv", strokes_file, "--folds", 3, "--only-fold", 1)
    command.wait_until(lock.is_stage_pending)

    def kill_busy_workers():
        with suppress(psutil.NoSuchProcess):
            for worker in list_workers(command):
                if time.time() > worker.create_time() + 1.5:
                    worker.kill()
        return "failed at" in command.stderr

    command.wait_until(kill_busy_workers)
    assert "fold 1 failed at select: its worker died 4 times" in command.wait_for_exit(1).stderr
    [(flow_run, tasks)] = read_store_flow_runs(prefect_client, store_path)
    assert flow_run.state.is_failed() and "RUNNING" not in tasks.values()


def test_soak_random_kills_give_identical_results(start_program, prefect_api):
    soak = Path(__file__).parents[2] / "benchmarks" / "soak.py"
    outcome = start_program("python", soak, "--kills", 12, PREFECT_API_URL=prefect_api).wait_for_exit().json
    assert outcome["worker_kills"] + outcome["command_kills"] == 12 and outcome["command_kills"] > 0
    assert outcome["differing_runs"] == outcome["refitted_stages"] == outcome["surviving_processes"] == 0


def test_cv_partial_write_failure_resumes(
    start_command, strokes_file, lock_stage, assert_matches_reference_run
):
    lock = lock_stage(3, "projection")
    command = start_command("cv", strokes_file, "--folds", 3, "--workers", 1)
    command.wait_until(lock.is_stage_pending)
    for worker in list_workers(command):
        worker.rlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    lock.release()
    assert f"fold 3 failed at projection: OSError: [Errno {errno.EFBIG}]" in command.wait_for_exit(1).stderr
    start_command("cv", strokes_file, "--folds", 3).wait_for_exit()
    assert_matches_reference_run()


@pytest.fixture
def small_disk(store_path):
    store_path.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", store_path], capture_output=True
    ).returncode:
        pytest.skip("Mounting a small disk needs root.")
    yield store_path
    subprocess.run(["umount", "--lazy", store_path], check=True)


def test_cv_full_disk_resumes_after_space_is_freed(
    small_disk, start_command, strokes_file, lock_stage, assert_matches_reference_run
):
    arguments = ("cv", strokes_file, "--folds", 3, "--workers", 1)
    lock = lock_stage(2, "projection")
    command = start_command(*arguments)
    command.wait_until(lock.is_stage_pending)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(64 << 20))
    lock.release()
    assert "No space left" in command.wait_for_exit(1).stderr and "Traceback" not in command.stderr
    assert "is free" in start_command(*arguments).wait_for_exit(1).stderr
    (small_disk / "filler").unlink()
    start_command(*arguments).wait_for_exit()
    assert_matches_reference_run()

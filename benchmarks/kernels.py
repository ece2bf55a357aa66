"""Time OMP, K-SVD and per-signal SBL against SPAMS, dictlearn and fastrvm, on one thread each.

    pip install -e ".[peers]"
    python benchmarks/kernels.py

SPAMS bundles an OpenBLAS that misdetects some processors: set OPENBLAS_CORETYPE=SkylakeX on one with
AVX-512. Times are the best of `--repeats`, in CPU seconds, and include computing the Gram matrix. A peer
counts only if it reaches the target residual, and the script exits if jlspcadl does not reach it.
"""

import argparse
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import dictlearn
import numpy as np
import spams
from common import format_row, format_table, measure_matmul_flops, time_cpu
from fastrvm._sparsebayes_bindings import Likelihood, SparseBayes
from threadpoolctl import threadpool_limits

from jlspcadl.sparse.encode import sparse_encode
from jlspcadl.sparse.ksvd import ksvd

N_FEATURES = 320
N_NONZERO_COEFS = 15
OMP_ATOM_COUNTS = (250, 1000, 6500)
NOISE_STD = 0.05
SBL_SIGMA = 0.15
SBL_PEER_SIGNALS = 100
RESIDUAL_TOLERANCE = 1.005
MAX_PASSES = 8


@dataclass
class Timing:
    name: str
    seconds: float
    error: float


@dataclass
class Comparison:
    job: str
    timing: Timing
    peers: list[Timing]
    target_residual: float
    operations: float
    """The floating-point operations of the textbook algorithm on the Gram matrix."""

    def reaches_target(self, timing: Timing) -> bool:
        return timing.error <= self.target_residual * RESIDUAL_TOLERANCE

    @property
    def fastest_peer(self) -> Timing:
        """The fastest peer that reaches the target residual. Exits if none does, or if jlspcadl does not."""
        converged_peers = list(filter(self.reaches_target, self.peers))
        if not self.reaches_target(self.timing) or not converged_peers:
            raise SystemExit(f"jlspcadl or all peers missed the target residual: {self}")
        return min(converged_peers, key=lambda peer: peer.seconds)


def time_min_cpu(function: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Return the minimum CPU seconds of `repeats` calls, and the result of that call."""
    return min((time_cpu(function) for _ in range(repeats)), key=lambda timing: timing[0])


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def make_sparse_signals(n_signals: int, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    atoms = normalize_rows(rng.standard_normal((n_atoms, N_FEATURES)))
    signals = [
        rng.standard_normal(N_NONZERO_COEFS) @ atoms[rng.choice(n_atoms, N_NONZERO_COEFS, replace=False)]
        for _ in range(n_signals)
    ]
    noisy = np.array(signals) + NOISE_STD * rng.standard_normal((n_signals, N_FEATURES))
    return noisy.astype(np.float32), atoms.astype(np.float32)


def compute_residual(X: np.ndarray, codes: Any, atoms: np.ndarray) -> float:
    return float(np.mean(np.sum((X - codes @ atoms) ** 2, axis=1)))


def count_coding_operations(n_signals: int, n_atoms: int, nonzeros: float = N_NONZERO_COEFS) -> float:
    return n_atoms**2 * N_FEATURES + n_signals * n_atoms * (2 * N_FEATURES + nonzeros * (nonzeros - 1))


def compare_omp(n_signals: int, n_atoms: int, repeats: int) -> Comparison:
    X, atoms = make_sparse_signals(n_signals, n_atoms)
    X64 = X.astype(float)
    atoms64 = atoms.astype(float)
    # Without an explicit eps, SPAMS in float32 can return all zeros.
    options = {"L": N_NONZERO_COEFS, "eps": 1e-9, "numThreads": 1}
    calls = {
        "jlspcadl": lambda: sparse_encode(X, atoms, n_nonzero_coefs=N_NONZERO_COEFS, n_jobs=1),
        "SPAMS float32": lambda: spams.omp(X.T, atoms.T, **options).T,
        "SPAMS float64": lambda: spams.omp(X64.T, atoms64.T, **options).T,
        "dictlearn": lambda: dictlearn.sparse_encode(
            X64, atoms64, algorithm="omp", n_nonzero_coefs=N_NONZERO_COEFS
        ),
    }
    timings = []
    for name, call in calls.items():
        seconds, codes = time_min_cpu(call, repeats)
        timings.append(Timing(name, seconds, compute_residual(X, codes, atoms)))
    return Comparison(
        f"OMP, K = {n_atoms:,}",
        timings[0],
        timings[1:],
        min(timing.error for timing in timings),
        count_coding_operations(n_signals, n_atoms),
    )


def compare_omp_sizes(n_signals: int = 5000, repeats: int = 3) -> list[Comparison]:
    """Compare OMP on one thread for each of OMP_ATOM_COUNTS."""
    with threadpool_limits(1):
        return [compare_omp(n_signals, n_atoms, repeats) for n_atoms in OMP_ATOM_COUNTS]


def compare_ksvd(n_signals: int, n_atoms: int, init: str, repeats: int) -> Comparison:
    """Time the fewest passes with which each learner reaches the residual of three SPAMS passes."""
    X, _ = make_sparse_signals(n_signals, n_atoms)
    gaussian = np.random.default_rng(1).standard_normal((n_atoms, N_FEATURES), dtype=np.float32)
    initial_atoms = normalize_rows(X[:n_atoms] if init == "data" else gaussian)

    def fit_jlspcadl(passes: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        return ksvd(
            X, n_atoms, N_NONZERO_COEFS, n_sweeps=passes, init=initial_atoms, rng=rng, n_jobs=1
        ).dictionary

    def fit_spams(passes: int) -> np.ndarray:
        batches = {"batchsize": 500, "iter": passes * -(-n_signals // 500)}
        options = {"K": n_atoms, "mode": 3, "lambda1": N_NONZERO_COEFS, "numThreads": 1, "verbose": False}
        return spams.trainDL(X.T, D=initial_atoms.T, **batches, **options).T

    def fit_dictlearn(passes: int) -> np.ndarray:
        options = {
            "n_nonzero_coefs": N_NONZERO_COEFS,
            "dict_init": initial_atoms.astype(float),
            "random_state": 0,
        }
        learner = dictlearn.DictionaryLearning(n_atoms, fit_algorithm="aksvd", max_iter=passes, **options)
        return learner.fit(X.astype(float)).components_

    def score_dictionary(atoms: np.ndarray) -> float:
        return compute_residual(X, sparse_encode(X, atoms, n_nonzero_coefs=N_NONZERO_COEFS), atoms)

    target = score_dictionary(fit_spams(3))

    def time_learner(name: str, learn: Callable[[int], np.ndarray]) -> tuple[Timing, int]:
        passes = 1 + bisect_left(
            range(1, MAX_PASSES), True, key=lambda n: score_dictionary(learn(n)) <= target
        )
        seconds, atoms = time_min_cpu(partial(learn, passes), repeats)
        return Timing(f"{name} ({passes} passes)", seconds, score_dictionary(atoms)), passes

    timing, sweeps = time_learner("jlspcadl", fit_jlspcadl)
    peers = {
        "SPAMS float32": fit_spams,
        "dictlearn": fit_dictlearn,
    }
    operations = sweeps * (
        count_coding_operations(n_signals, n_atoms) + 10 * n_signals * N_NONZERO_COEFS * N_FEATURES
    )
    return Comparison(
        f"K-SVD, K = {n_atoms:,}, {init} initialization",
        timing,
        [time_learner(*peer)[0] for peer in peers.items()],
        target,
        operations,
    )


def compare_sbl(n_signals: int, n_atoms: int, repeats: int) -> Comparison:
    """Time SBL coding. fastrvm codes one signal per call, so its time is extrapolated from a subset."""
    X, atoms = make_sparse_signals(n_signals, n_atoms)
    X_subset = X[:SBL_PEER_SIGNALS].astype(float)
    basis = atoms.astype(float).T

    def encode_with_fastrvm() -> np.ndarray:
        codes = np.zeros((len(X_subset), n_atoms))
        for code, signal in zip(codes, X_subset, strict=True):
            result = SparseBayes(Likelihood.Gaussian, fixed_noise=True, noise_std=SBL_SIGMA).inference(
                basis, signal
            )
            code[result["relevant_idx"]] = result["mean"]
        return codes

    seconds, codes = time_min_cpu(
        lambda: sparse_encode(X, atoms, "sbl", noise_variance=SBL_SIGMA**2, n_jobs=1), repeats
    )
    peer_seconds, peer_codes = time_min_cpu(encode_with_fastrvm, repeats)
    peer = Timing(
        "fastrvm", peer_seconds * n_signals / len(X_subset), compute_residual(X_subset, peer_codes, atoms)
    )
    return Comparison(
        f"SBL, K = {n_atoms:,}",
        Timing("jlspcadl", seconds, compute_residual(X_subset, codes[: len(X_subset)], atoms)),
        [peer],
        peer.error,
        count_coding_operations(n_signals, n_atoms, codes.nnz / n_signals),
    )


def format_comparison(comparison: Comparison, rate: float) -> str:
    timing = comparison.timing
    best = comparison.fastest_peer
    others = "; ".join(
        f"{peer.name} {peer.seconds:.3f}"
        + ("" if comparison.reaches_target(peer) else f" at residual {peer.error:.3f}")
        for peer in comparison.peers
        if peer is not best
    )
    cells = [
        comparison.job,
        f"{timing.seconds:.3f}{timing.name.removeprefix('jlspcadl')}",
        f"{best.name} {best.seconds:.3f}",
        f"{best.seconds / timing.seconds:.1f}×",
        f"{timing.error:.3f}/{best.error:.3f}",
        f"{comparison.operations / timing.seconds / rate:.0%}",
        others or "–",
    ]
    return format_row(cells)


def run_comparisons(jobs: list[str], n_signals: int, repeats: int) -> Iterator[Comparison]:
    if "omp" in jobs:
        yield from compare_omp_sizes(n_signals, repeats)
    if "ksvd" in jobs:
        yield from (compare_ksvd(n_signals, 1000, init, repeats) for init in ("data", "gaussian"))
    if "sbl" in jobs:
        yield compare_sbl(n_signals, 1000, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=["omp", "ksvd", "sbl"], default=["omp", "ksvd", "sbl"])
    parser.add_argument("--signals", type=int, default=5000, help="at least 1,000 for K-SVD")
    parser.add_argument(
        "--repeats", type=int, default=3, help="at least 2, because the first call may compile"
    )
    arguments = parser.parse_args()
    with threadpool_limits(1):
        rate = measure_matmul_flops()
        print(f"{arguments.signals:,} signals, p = {N_FEATURES}, {N_NONZERO_COEFS} nonzeros, one thread.")
        print(f"Measured float32 matrix-product rate: {rate / 1e9:.0f} GFLOP/s.\n")
        header = ["Job", "Seconds", "Fastest peer", "Speedup", "Residual/peer's", "Efficiency", "Other peers"]
        print(format_table(header, []))
        for comparison in run_comparisons(arguments.jobs, arguments.signals, arguments.repeats):
            print(format_comparison(comparison, rate), flush=True)


if __name__ == "__main__":
    main()

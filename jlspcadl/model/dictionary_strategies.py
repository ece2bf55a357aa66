"""One strategy per value of the `dictionary` setting: how atoms, priors, medoids and the rule are built."""

from functools import partial

import numpy as np

from jlspcadl._core.block_map import gather_rows
from jlspcadl._core.blocks import to_working_precision
from jlspcadl._core.sampling import make_rng
from jlspcadl.decision.rule import CODE_PRIORS, Rule, SharedRule
from jlspcadl.model import dictionaries
from jlspcadl.model.components import Dictionary, Priors
from jlspcadl.settings import Settings
from jlspcadl.sparse import pooled
from jlspcadl.sparse.by_class import ClassStack, ProjectedRows

# More rows do not improve a small per-class dictionary.
MAX_PROJECTED_ROWS_PER_CLASS = 1000
# With a lower noise variance, a class selects so many atoms of other classes that it reconstructs their rows.
POOLED_NOISE_PER_RESIDUAL = 8
MIN_POOLED_NOISE_FRACTION = 0.02

Arrays = list[np.ndarray]
ElementCounts = tuple[int, int]


def _fit_atoms_with_energies(stack: ClassStack, settings: Settings) -> tuple[np.ndarray, ...]:
    energies = np.vecdot(stack.rows, stack.rows).sum(axis=1, dtype=np.float64)
    return *dictionaries.fit_class_atoms(stack, settings), energies


class DictionaryStrategy:
    """The default strategy and base class: each class has its own atoms and encodes a query separately."""

    is_shared = False
    """Whether every class encodes over all atoms, so that no class can be refitted alone."""
    max_rows_per_class: float = MAX_PROJECTED_ROWS_PER_CLASS

    def learn_atoms(self, rows: ProjectedRows, settings: Settings) -> Dictionary:
        atoms, objectives, energies = rows.map_classes(partial(_fit_atoms_with_energies, settings=settings))
        if settings.prune_atoms:
            atoms = atoms[:, : atoms.any(axis=2).sum(axis=1).max()].copy()
        objective = np.average(objectives, axis=0, weights=rows.projected_counts)
        return Dictionary(atoms, objective, float(energies.sum()) / rows.projected.shape[0] or 1.0)

    def estimate_noise_energy(self, dictionary: Dictionary) -> float:
        """Return `n_components * noise_variance` for `noise_variance="auto"`."""
        return dictionaries.NOISE_FRACTION * dictionary.energy

    def learn_priors(self, rows: ProjectedRows, atoms: np.ndarray, noise_variance: float) -> Priors:
        fit = partial(dictionaries.fit_class_priors, noise_variance=noise_variance)
        variances, scatters = rows.map_classes(fit, atoms)
        return Priors(variances, noise_variance, scatters)

    def get_coding_atoms(self, atoms: np.ndarray, priors: Priors) -> np.ndarray:
        """Return the atoms that `priors.variances` refer to, of shape (n_classes, n_atoms, n_components)."""
        return atoms

    def find_medoids(self, rows: ProjectedRows, atoms: np.ndarray, priors: Priors, seed: int) -> Arrays:
        """Return each medoid's row index within its class, and its code."""
        find = partial(dictionaries.find_class_medoids, noise_variance=priors.noise_variance, seed=seed)
        return rows.map_classes(find, priors.variances, self.get_coding_atoms(atoms, priors))

    def create_rule(self, atoms: np.ndarray, priors: Priors, medoids: np.ndarray, settings: Settings) -> Rule:
        atoms = self.get_coding_atoms(atoms, priors)
        return CODE_PRIORS[settings.code_prior](atoms, priors.variances, medoids, priors.noise_variance)

    def flatten_codes(
        self, codes: np.ndarray, classes: np.ndarray, atoms: np.ndarray, priors: Priors
    ) -> np.ndarray:
        """Return the rule's `codes` with one column per atom. `classes` are the rows' predicted classes."""
        return codes.reshape(len(codes), -1)

    def estimate_element_count(self, n_classes: int, n_atoms: int, n_dims: int, n_rows: int) -> ElementCounts:
        """Return upper bounds on the fitted and the temporary array elements, for `n_atoms` per class."""
        return n_classes * n_atoms * (n_dims + n_atoms), n_classes * n_atoms * n_dims


class _PooledStrategy(DictionaryStrategy):
    """The paper's method: the per-class atoms form one dictionary, over which each class has a prior."""

    is_shared = True

    def estimate_noise_energy(self, dictionary: Dictionary) -> float:
        residual = float(dictionary.objective[-1])
        return max(POOLED_NOISE_PER_RESIDUAL * residual, MIN_POOLED_NOISE_FRACTION * dictionary.energy)

    def learn_priors(self, rows: ProjectedRows, atoms: np.ndarray, noise_variance: float) -> Priors:
        fit = partial(pooled.fit_pooled_priors, atoms=atoms, noise_variance=noise_variance)
        support, variances = rows.map_classes(fit)
        n_atoms = max(1, np.count_nonzero(variances, axis=1).max())
        return Priors(variances[:, :n_atoms].copy(), noise_variance, support=support[:, :n_atoms].copy())

    def get_coding_atoms(self, atoms: np.ndarray, priors: Priors) -> np.ndarray:
        return atoms.reshape(-1, atoms.shape[2])[priors.support]

    def flatten_codes(
        self, codes: np.ndarray, classes: np.ndarray, atoms: np.ndarray, priors: Priors
    ) -> np.ndarray:
        rows = np.arange(len(codes))
        flat = np.zeros((len(codes), atoms[..., 0].size), codes.dtype)
        # The padding of a support repeats atom 0, with a coefficient of zero.
        np.add.at(flat, (rows[:, None], priors.support[classes]), codes[rows, classes])
        return flat

    def estimate_element_count(self, n_classes: int, n_atoms: int, n_dims: int, n_rows: int) -> ElementCounts:
        support_size = pooled.get_max_support_size(n_atoms)
        fitted, temporary = super().estimate_element_count(n_classes, support_size, n_dims, n_rows)
        return fitted, 3 * temporary


class _SharedStrategy(DictionaryStrategy):
    """The literal reading of the paper: one dictionary learned from all rows, and one code per query."""

    is_shared = True
    max_rows_per_class = np.inf

    def learn_atoms(self, rows: ProjectedRows, settings: Settings) -> Dictionary:
        from jlspcadl.sparse.ksvd import ksvd

        signals = to_working_precision(gather_rows(rows.projected))
        result = ksvd(
            signals,
            int(settings.atoms_per_class) * len(rows.projected_counts),
            int(settings.n_nonzero_coefs),
            n_sweeps=settings.n_sweeps,
            coder=settings.dictionary_coder,
            init="gaussian",
            rng=make_rng(settings.random_state, "dictionary"),
        )
        energy = float(np.vdot(signals, signals)) / len(signals) or 1.0
        return Dictionary(result.dictionary, result.objective, energy)

    def estimate_noise_energy(self, dictionary: Dictionary) -> float:
        return max(float(dictionary.objective[-1]), 1e-4 * dictionary.energy)

    def learn_priors(self, rows: ProjectedRows, atoms: np.ndarray, noise_variance: float) -> Priors:
        fit = partial(dictionaries.fit_shared_priors, atoms=atoms, noise_variance=noise_variance)
        return Priors(rows.map_classes(fit)[0], noise_variance)

    def get_coding_atoms(self, atoms: np.ndarray, priors: Priors) -> np.ndarray:
        return np.broadcast_to(atoms, (len(priors.variances), *atoms.shape))

    def find_medoids(self, rows: ProjectedRows, atoms: np.ndarray, priors: Priors, seed: int) -> Arrays:
        find = partial(dictionaries.find_shared_medoids, atoms=atoms, noise_variance=priors.noise_variance)
        return rows.map_classes(partial(find, seed=seed), priors.variances)

    def create_rule(self, atoms: np.ndarray, priors: Priors, medoids: np.ndarray, settings: Settings) -> Rule:
        return SharedRule(atoms, medoids, priors.noise_variance, int(settings.n_nonzero_coefs))

    def estimate_element_count(self, n_classes: int, n_atoms: int, n_dims: int, n_rows: int) -> ElementCounts:
        n_total = n_classes * n_atoms
        return n_total * (n_dims + 2 * n_classes), 6 * n_total * n_dims + 3 * n_total**2 + 4 * n_rows * n_dims


DICTIONARY_STRATEGIES = {
    "class": DictionaryStrategy(),
    "pooled": _PooledStrategy(),
    "shared": _SharedStrategy(),
}

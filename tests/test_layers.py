"""The package's structure, read from its source files."""

import ast
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]

# A layer imports only from itself and from those before it.
LIBRARY = [
    "errors",
    "_core",
    "_compiled",
    "sparse",
    "features",
    "settings",
    "projections",
    "decision",
    "model",
    "stages",
    "data",
    "reading",
    "classifier",
    "transformers",
    "comparators",
    "store",
    "batch_prediction",
    "evaluation",
    "report",
    "runs",
]
LAYERS = [*LIBRARY, "tasks", "flows", "deployments", "cli"]
# The other modules of `reading` lie below all of these.
READING_LAYERS = [
    "arrays",
    "images",
    "tables",
    "catalogue",
    "datasets",
    "collections",
    "joining",
    "in_memory",
]


def find_source_files():
    """Return the source files by installed module name, such as `jlspcadl.cli.__init__`."""
    return {
        ".".join([package, *path.relative_to(ROOT / directory).with_suffix("").parts]): path
        for package, directory in SETUPTOOLS["package-dir"].items()
        for path in (ROOT / directory).rglob("*.py")
    }


def list_imported_names(code):
    """Yield every imported name, including lazy and type-checking imports."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Use absolute imports."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """Pairs of a module and a name that it imports."""
    files = find_source_files()
    return sorted(
        {(module, name) for module in files for name in list_imported_names(files[module].read_text())}
    )


def assert_layer_order(imports, package, layers, unlisted):
    """Assert that no module imports from a higher layer. `__init__` is the highest."""
    ranks = {layer: rank for rank, layer in enumerate(["__version__", *layers, "__init__"])}

    def get_rank(name):
        return ranks.get(name.removeprefix(f"{package}.").partition(".")[0], unlisted)

    upward = [
        f"{module} imports {name}"
        for module, name in imports
        if module.startswith(f"{package}.")
        and name.startswith(f"{package}.")
        and get_rank(name) > get_rank(module)
    ]
    assert not upward, "\n".join(upward)


def test_each_module_belongs_to_layer():
    assert {module.split(".")[1] for module in find_source_files()} == {*LAYERS, "__init__"}


def test_imports_follow_layer_order(imports):
    # A name outside the layers, as in `from jlspcadl import load`, belongs to `__init__`.
    assert_layer_order(imports, "jlspcadl", LAYERS, unlisted=len(LAYERS))


def test_reading_imports_follow_layer_order(imports):
    assert_layer_order(imports, "jlspcadl.reading", READING_LAYERS, unlisted=-1)


def test_library_imports_neither_prefect_nor_dask(imports):
    engines = {"prefect", "dask", "distributed"}
    users = {module for module, name in imports if name.partition(".")[0] in engines}
    assert users
    assert {module for module in users if module.split(".")[1] in (*LIBRARY, "__init__")} == set()


def test_top_level_module_count_is_limited():
    assert len(list((ROOT / "jlspcadl").glob("*.py"))) <= 8


def test_pyproject_packages_match_directories():
    assert set(SETUPTOOLS["packages"]) == {module.rpartition(".")[0] for module in find_source_files()}


def find_documented_names():
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    statements = re.findall(r"from jlspcadl[\w.]* import (?:\([^)]*\)|\w+(?:, \w+)*)", text)
    # Names such as jlspcadl.toml and site/jlspcadl.git are files, and jlspcadl.extractors names entry points.
    dotted = re.findall(r"(?<![\w/.-])jlspcadl(?:\.(?!(?:toml|extractors)\b)\w+)+", text)
    return sorted({*dotted, *list_imported_names("\n".join(statements))})


@pytest.mark.parametrize("name", find_documented_names())
def test_documented_name_is_importable(name):
    resolve_name(name)

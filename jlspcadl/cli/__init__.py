"""The `jlspcadl` command. Each command imports heavy libraries only when it runs."""

import sys

from jlspcadl.cli.terminal import print_stderr
from jlspcadl.errors import InputError, WorkerLostError

# Each of these adds file formats to a prediction-only installation, and is installed under its module name.
_FORMAT_LIBRARIES = ("h5py", "openpyxl", "pandas", "pyarrow", "zarr")


def main() -> None:
    """Run the command. The exit status is 2 for invalid input, and 1 for any other failure."""
    try:
        from jlspcadl.cli.app import app

        app(prog_name="jlspcadl")
    except (InputError, OSError, WorkerLostError) as error:
        print_stderr(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        requirement = error.name if error.name in _FORMAT_LIBRARIES else "."
        remedy = f"run `pip install -c constraints.txt {requirement}` in the jlspcadl repository"
        print_stderr(f"Error: {error}. If this is a prediction-only installation, {remedy}.")
        sys.exit(1)

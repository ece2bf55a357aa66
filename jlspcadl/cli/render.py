"""The `render` command."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jlspcadl.cli.terminal import print_stderr, print_stdout, show_read_progress
from jlspcadl.errors import InputError
from jlspcadl.reading.options import ReadOptions
from jlspcadl.runs.request import RunRequest

DEFAULT_SAMPLE_COUNT = 4
DEFAULT_SIZE = 48
SIZE_RANGE = (16, 256)
# The first array of the output. It distinguishes rendered datasets from those that must not be overwritten.
_MARKER_ARRAY = "jlspcadl_render"


def render_fonts(
    font_directory: Annotated[
        Path, Argument(metavar="FONT_DIRECTORY", help="A directory of font files, searched recursively.")
    ],
    characters_path: Annotated[
        Path,
        Option("--characters", metavar="FILE", help="Characters or syllables, separated by whitespace."),
    ],
    output_path: Annotated[Path, Option("--out", metavar="FILE.npz", help="The dataset to write.")],
    sample_count: Annotated[
        int, Option("--samples", metavar="N", help="Images per font and character.")
    ] = DEFAULT_SAMPLE_COUNT,
    size: Annotated[int, Option(metavar="PIXELS", help="The width and height of an image.")] = DEFAULT_SIZE,
    seed: Annotated[int, Option(metavar="N", help="The seed of the random variations.")] = 0,
    text_encoding: Annotated[
        str, Option("--encoding", metavar="NAME", help="The encoding of the character file.")
    ] = "utf-8",
) -> None:
    """Render characters in every font of FONT_DIRECTORY as a training set, grouped by font family.

    Unreadable fonts, and the characters that a font lacks, are skipped and reported.
    """
    import numpy as np

    from jlspcadl._core.atomic_file import atomic_write
    from jlspcadl.reading.images.fonts import read_texts
    from jlspcadl.reading.images.rendering import render_dataset
    from jlspcadl.reading.source import Source
    from jlspcadl.store.outputs import OutputType, check_output, read_prefix

    if sample_count < 1 or seed < 0:
        raise InputError(
            f"--samples must be at least 1 and --seed at least 0, not {sample_count} and {seed}."
        )
    if not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
        raise InputError(f"--size must be from {SIZE_RANGE[0]} to {SIZE_RANGE[1]} pixels, not {size}.")
    # A zip archive has the name of its first member at byte offset 30.
    output_type = OutputType(
        "rendered dataset", lambda path: read_prefix(path).startswith(f"{_MARKER_ARRAY}.npy".encode(), 30)
    )
    check_output(output_path, output_type, {characters_path: "the character list"})
    if output_path.suffix.lower() != ".npz":
        raise InputError(f"{output_path}: the name passed to --out must end in .npz.")
    options = ReadOptions(encoding=text_encoding)
    texts = read_texts(Source(str(characters_path), options))
    # fontTools logs harmless table irregularities without naming the font.
    logging.getLogger("fontTools").setLevel(logging.CRITICAL)
    source = Source(str(font_directory), options)
    try:
        with show_read_progress() as progress:
            arrays = render_dataset(replace(source, progress=progress), texts, sample_count, size, seed)
    finally:
        for note in (*source.notes, *(f"Unreadable: {error}" for error in source.unreadable)):
            print_stderr(note)
    with atomic_write(output_path) as file:
        np.savez(file, allow_pickle=False, **{_MARKER_ARRAY: np.array(1)} | arrays)
    family_count = len(arrays["font_family_names"]) if "font_family" in arrays else 1
    if family_count == 1:
        print_stderr("There is only one font family, so scores will not measure accuracy on unseen fonts.")
    elif family_count < RunRequest.folds:
        print_stderr(f"Each fold needs a font family, so pass --folds {family_count} or fewer to cv.")
    print_stdout(
        f"Wrote {len(arrays['X']):,} images to {output_path}. Classes: {len(arrays['class_names']):,}. "
        f"Fonts: {len(arrays['font_names']):,}. Families: {family_count:,}."
    )

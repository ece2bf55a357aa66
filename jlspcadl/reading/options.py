"""Options that specify what a reader cannot infer from a file."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from jlspcadl.errors import InputError

MAX_SAMPLE_VALUES = 1 << 22
INPUT_TYPES = ("auto", "table", "image", "signal")


def _define_option(help_text: str, metavar: str | None = "NAME", default: Any = None) -> Any:
    return field(default=default, metadata={"help": help_text, "metavar": metavar})


def _define_flag(help_text: str) -> Any:
    return _define_option(help_text, None, False)


@dataclass(frozen=True)
class ReadOptions:
    """Options for parsing a data source.

    Each parameter is also a command-line option: `image_shape` is `--image-shape`. The options describe the
    file that is read, not the model, so a model trained with `transpose` reads upright images without it.

    Parameters
    ----------
    label : str, default=None
        The column or array that contains the labels. For `.npy`, IDX and a single-array `.npz`, the path of
        the label file. If None, a conventional name such as `label`, `class` or `target` is used.
    group : str, default=None
        The column or array that contains group ids, such as fonts, writers or subjects. For image
        directories, `"folder"` selects the outermost directory level that is not the class.
    image_shape : tuple of int, default=None
        `(height, width)`, `(height, width, channels)`, or `(channels, height, width)` if flat rows are in
        planar order. Flat rows are reshaped to it. Training images, including glyphs, are resized to it
        without preserving the aspect ratio. For audio, `(bands, frames)` of the spectrogram.
    transpose : bool, default=False
        Swap the rows and columns of each image, as EMNIST requires. Flat rows are reshaped in column-major
        order, which is already the default for `.mat` files.
    samples : str, default=None
        The array that contains the samples, or the column of images, file paths or lists of numbers.
    sample_axis : int, default=None
        The array axis that indexes samples, 0 or -1. If None, the first axis, or the last if only its length
        equals the number of labels.
    id_column : str, default=None
        The column that identifies each row in the output.
    ignore : tuple of str, default=()
        Columns to exclude.
    no_header : bool, default=False
        The table has no header row. Columns are named 1, 2, 3… and matched by position.
    sheet : str, default=None
        The worksheet of an Excel workbook. If None, the first visible sheet that has the label column or a
        feature of the model, or else the first that contains a table.
    encoding : str, default="utf-8"
        The encoding of a text file, or of the member names of a zip archive.
    decimal : {".", ","}, default=None
        The decimal separator of a text table. If None, it is inferred.
    first_index : {0, 1}, default=None
        The index of the first feature in a libsvm file. If None, training data uses 0 if index 0 occurs and
        1 otherwise, and the model stores that choice.
    skip_unreadable : bool, default=False
        Skip image and audio files that cannot be decoded, and list them. If False, they raise `InputError`.
    keep : tuple of str, default=()
        Columns to use as features even if they are detected as the id or the split, or leak the label.
    class_level : tuple of int, default=()
        The directory levels that name the classes; 1 is the outermost, not counting a split. Multiple levels
        are joined, as in `latin/a`. If empty, level 1.
    row_major : bool, default=False
        The flattened images of a `.mat` file are in row-major (NumPy) order.
    categorical : tuple of str, default=()
        Columns to treat as categorical even if their values are numeric or rarely repeat.
    date_order : {"dmy", "mdy"}, default=None
        Whether the day or the month is first in dates such as 01/02/2024. If None, it is inferred.
    input_type : {"auto", "table", "image", "signal"}, default="auto"
        The sample type, for data whose shape is ambiguous.
    root : str, default=None
        The base directory of the file paths in a table. If None, the directory of the table.
    label_pattern : str, default=None
        A regular expression that extracts the label from each file path: the capture group named `label`,
        or else the first. A capture group named `group` gives the group id.
    min_side : int, default=None
        Read training image files as photographs: never normalize them as glyphs, and resize them to a square
        of this many pixels unless they share one smaller size. `features="pretrained"` sets it.

    Raises
    ------
    InputError
        If a value is invalid, or `image_shape` conflicts with `input_type`.
    """

    # Callers may pass these positionally, so append new fields. All values must be JSON-serializable.
    label: str | None = _define_option(
        "Column or array of labels. For .npy, IDX or a single-array .npz, the label file."
    )
    group: str | None = _define_option(
        "Column or array of group ids (fonts, writers, subjects). For image directories, use 'folder'."
    )
    image_shape: tuple[int, ...] | None = _define_option(
        "Reshape flat rows, or resize images, to this shape: 28x28, 32x32x3 or 3x32x32 (planar).", "HxW"
    )
    transpose: bool = _define_flag("Swap the rows and columns of each image, as EMNIST requires.")
    samples: str | None = _define_option(
        "Array of samples, or column of images, file paths or numeric lists."
    )
    sample_axis: int | None = _define_option("Array axis that indexes samples: 0 or -1.", "AXIS")
    id_column: str | None = _define_option("Column that identifies each row.")
    ignore: tuple[str, ...] = _define_option("Column to exclude. Repeatable.", default=())
    no_header: bool = _define_flag("The table has no header row; columns are named 1, 2, 3…")
    sheet: str | None = _define_option(
        "Worksheet of an Excel workbook. Default: the first visible one with data."
    )
    encoding: str = _define_option("Encoding of a text file or of zip member names.", default="utf-8")
    decimal: str | None = _define_option("Decimal separator of a text table: '.' or ','.", "MARK")
    first_index: int | None = _define_option("Index of the first feature in a libsvm file: 0 or 1.", "N")
    skip_unreadable: bool = _define_flag("Skip and list image or audio files that cannot be decoded.")
    keep: tuple[str, ...] = _define_option(
        "Column to use as a feature even if it looks like an id, a split or the label. Repeatable.",
        default=(),
    )
    class_level: tuple[int, ...] = _define_option(
        "Directory level that names the classes; 1 is the outermost. Repeat to join levels.", "N", ()
    )
    row_major: bool = _define_flag("Flattened images in a .mat file are in row-major (NumPy) order.")
    categorical: tuple[str, ...] = _define_option(
        "Column to treat as categorical even if its values are numeric or rarely repeat. Repeatable.",
        default=(),
    )
    date_order: str | None = _define_option("Order of dates such as 01/02/2024: dmy or mdy.", "ORDER")
    input_type: str = _define_option("Sample type: auto, table, image or signal.", "TYPE", "auto")
    root: str | None = _define_option("Base directory of the file paths in a table.", "DIR")
    label_pattern: str | None = _define_option(
        "Regular expression for file paths. The capture group 'label', or else the first, is the label; "
        "the capture group 'group' is the group id.",
        "REGEX",
    )
    min_side: int | None = _define_option(
        "Read image files as photographs, and resize large or mixed sizes to N × N pixels.", "N"
    )

    def __post_init__(self) -> None:
        """Normalize and validate the fields."""
        # JSON deserializes tuples as lists.
        for name in ("ignore", "keep", "class_level", "categorical"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if (level := min(self.class_level, default=1)) < 1:
            raise InputError(f"--class-level must be at least 1 (the outermost directory), got {level}.")
        if self.image_shape is not None:
            shape = tuple(self.image_shape)
            if len(shape) not in (2, 3) or min(shape) < 1:
                raise InputError(f"--image-shape must be HxW or HxWxC, as in 28x28 or 32x32x3, got {shape}.")
            if math.prod(shape) > MAX_SAMPLE_VALUES:
                raise InputError(f"--image-shape {shape} is over the limit of {MAX_SAMPLE_VALUES:,} values.")
            object.__setattr__(self, "image_shape", shape[:2] if shape[2:] == (1,) else shape)
        if self.min_side is not None and self.min_side < 1:
            raise InputError(f"--min-side must be at least 1, got {self.min_side}.")
        if self.input_type not in INPUT_TYPES:
            raise InputError(f"input_type is {self.input_type!r}. Use one of {', '.join(INPUT_TYPES)}.")
        if self.image_shape and self.input_type in ("table", "signal"):
            raise InputError(f"--image-shape conflicts with --input-type {self.input_type}. Remove either.")
        try:
            if (pattern := self.label_pattern) is not None and not re.compile(pattern).groups:
                raise re.PatternError("no capture group")
        except re.PatternError as error:
            raise InputError(f"Invalid --label-pattern {pattern!r}: {error}. Try '(.+)_[0-9]+'.") from None
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', got {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order must be dmy or mdy, got {self.date_order!r}.")
        if self.first_index not in (None, 0, 1):
            raise InputError(f"--first-index must be 0 or 1, got {self.first_index}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252 or utf-16.") from None

    @property
    def is_planar(self) -> bool:
        """Whether `image_shape` is (channels, height, width), so that flat rows are in planar order."""
        shape = self.image_shape or ()
        return len(shape) == 3 and shape[0] <= 4 < shape[2]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """`image_shape` with channels last and no axis for a single channel, or `()` if it is None."""
        shape = self.image_shape or ()
        return (*shape[1:], *shape[:1] * (shape[0] > 1)) if self.is_planar else shape


DEFAULT_OPTIONS = ReadOptions()

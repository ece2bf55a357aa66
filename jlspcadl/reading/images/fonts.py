"""Read a character list and a directory of fonts, and find the glyphs that each font can draw."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash
from fontTools.ttLib import TTCollection, TTFont
from PIL import Image, ImageDraw, ImageFont, features

from jlspcadl.reading.files import iter_text_chunks
from jlspcadl.reading.images.discovery import walk_files
from jlspcadl.reading.source import Source, format_names

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels from the text's origin on the baseline."""

FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc", ".woff")
MAX_TEXT_LENGTH = 32
# A glyph that more characters share is a placeholder. Homoglyphs, such as Latin and Greek A, are fewer.
MAX_HOMOGLYPHS = 12
_NONCHARACTER = "\uffff"
_JOINERS_AND_SELECTORS = re.compile("[\u200c\u200d\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_VIRAMA_COMBINING_CLASS = 9
_DELIMITERS = frozenset(",;|，、")
_WORD = re.compile("[A-Za-z]{4,}")
_STYLE_SUFFIX = re.compile(
    r"([ _-]+((semi|demi|extra|ultra)[ -]?)?"
    r"(regular|book|thin|light|medium|bold|black|heavy|italic|oblique|condensed|narrow|expanded))+$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Face:
    """One font of a font file, with the requested texts that it supports."""

    name: str
    path: Path
    index: int
    family: str
    texts: Sequence[str]
    boxes: Sequence[Box] = ()
    """The foreground bounding box of each text, once measured."""

    def draw_texts(self, texts: Sequence[str], font_size: int) -> Iterator[tuple[Image.Image, Box]]:
        """Yield each text's coverage mask, cropped to its foreground, and its bounding box."""
        font = ImageFont.FreeTypeFont(self.path, font_size, self.index)
        # Without a language, Raqm would select glyph variants by the process's locale.
        language = "und" if font.layout_engine == ImageFont.Layout.RAQM else None
        for text in texts:
            left, top, right, bottom = map(int, font.getbbox(text, anchor="ls", language=language))
            mask = Image.new("L", (right - left, bottom - top))
            ImageDraw.Draw(mask).text((-left, -top), text, 255, font, "ls", language=language)
            box = mask.getbbox() or (0, 0, 0, 0)
            yield mask.crop(box), (left + box[0], top + box[1], left + box[2], top + box[3])


def read_texts(source: Source) -> list[str]:
    """Return the distinct whitespace-separated entries of a text file, in NFC and in file order."""
    if not source.path.exists() or source.path.is_dir():
        raise source.make_error("this is not a file. Pass a text file of characters to --characters.")
    with source.translate_errors("text"):
        # Concatenated files have byte order marks in the middle.
        content = "".join(iter_text_chunks(source)).replace("\ufeff", " ").strip()
    texts = list(dict.fromkeys(unicodedata.normalize("NFC", entry) for entry in content.split()))
    remedy = "Separate the characters or syllables with spaces or line breaks."
    # A comma may be a class itself, so it cannot be treated as a separator.
    delimited = [text for text in texts if len(text) > 1 and not _DELIMITERS.isdisjoint(text)]
    if delimited and 2 * len(delimited) >= len(texts):
        raise source.make_error(f"entries such as {delimited[0][:20]!r} contain a delimiter. {remedy}")
    first_line, _, body = content.replace("\r", "\n").partition("\n")
    is_short = len(first_line.split()) < len(body.split())
    if is_short and (word := _WORD.search(first_line)) and not _WORD.search(body):
        raise source.make_error(f"{word[0][:20]!r} looks like a title. Delete it, or move it further down.")
    if len(texts) < 2:
        raise source.make_error(f"at least 2 distinct entries are needed, but it has {len(texts)}. {remedy}")
    if (length := max(map(len, texts))) > MAX_TEXT_LENGTH:
        raise source.make_error(
            f"an entry has {length:,} code points, over the limit of {MAX_TEXT_LENGTH}. {remedy}"
        )
    if not features.check("raqm") and (complex_texts := list(filter(_needs_shaping, texts))):
        raise source.make_error(
            f"Pillow cannot shape {format_names(complex_texts, 3)} without Raqm. Install Pillow's wheel and "
            "FriBiDi, as in `apt-get install libfribidi0` or `brew install fribidi`."
        )
    return texts


def _needs_shaping(text: str) -> bool:
    return not text.isascii() and (len(text) > 1 or unicodedata.category(text).startswith("M"))


def find_faces(source: Source, texts: Sequence[str]) -> list[Face]:
    """Return the fonts under `source.path` whose character maps cover any of `texts`."""
    if not source.path.is_dir():
        raise source.make_error("this is not a directory. Pass a directory of font files.")
    with source.translate_errors("a directory"):
        names = sorted(
            name for name in walk_files(source, source.path) if name.lower().endswith(FONT_SUFFIXES)
        )
    if not names:
        raise source.make_error(f"there are no font files. The suffixes are {', '.join(FONT_SUFFIXES)}.")
    faces: list[Face] = []
    for name in names:
        try:
            faces += _read_faces(source.path / name, name, texts)
        except Exception as error:  # fontTools raises arbitrary types on corrupt files.
            source.unreadable.append(f"{name}: {error!r}")
    if unused := [face.name for face in faces if not face.texts]:
        source.add_note(f"Fonts with none of the characters ({len(unused):,}): {format_names(unused, 3)}.")
    for face in faces:
        if face.texts and (missing := sorted(set(texts).difference(face.texts))):
            source.add_note(f"{face.name} lacks {len(missing):,} of {len(texts):,}: {format_names(missing)}.")
    return [face for face in faces if face.texts]


def _read_faces(path: Path, name: str, texts: Sequence[str]) -> list[Face]:
    if not path.is_file():
        raise OSError("not a regular file")
    with path.open("rb") as file:
        is_collection = file.read(4) == b"ttcf"
        file.seek(0)
        fonts = TTCollection(file, lazy=True).fonts if is_collection else [TTFont(file, lazy=True)]
        return [
            Face(
                f"{name}#{index}" if is_collection else name,
                path,
                index,
                _STYLE_SUFFIX.sub("", font["name"].getBestFamilyName() or path.stem).casefold(),
                _select_supported_texts(font, texts),
            )
            for index, font in enumerate(fonts)
        ]


def _select_supported_texts(font: TTFont, texts: Sequence[str]) -> list[str]:
    character_map = font.getBestCmap() or {}
    use_counts = Counter(character_map.values())
    characters = {chr(code) for code, glyph in character_map.items() if use_counts[glyph] <= MAX_HOMOGLYPHS}
    can_form_conjuncts = "GSUB" in font or "morx" in font

    def is_supported(text: str) -> bool:
        has_conjunct = _VIRAMA_COMBINING_CLASS in map(unicodedata.combining, text[:-1])
        is_mapped = characters.issuperset(_JOINERS_AND_SELECTORS.sub("", text))
        return is_mapped and (can_form_conjuncts or not has_conjunct)

    return list(filter(is_supported, texts))


def measure_faces(source: Source, faces: Sequence[Face], font_size: int) -> list[Face]:
    """Return `faces` with their `boxes`, without blank glyphs, placeholders and duplicate fonts."""
    faces_by_glyphs: dict[tuple[tuple[str, int], ...], Face] = {}
    families = {face.family: face.family for face in faces}
    for face in faces:
        try:
            glyphs = _measure_glyphs(face, font_size)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            source.unreadable.append(f"{face.name}: {error!r}")
            continue
        if invalid := [text for text in face.texts if text not in glyphs]:
            source.add_note(f"{face.name} draws blanks or placeholders for {format_names(invalid)}.")
        key = tuple((text, digest) for text, (digest, _) in glyphs.items())
        if original := faces_by_glyphs.get(key):
            source.add_note(f"{face.name} is skipped: it has the same glyphs as {original.name}.")
            # The other styles of a renamed copy belong to the original's family.
            merged = {families[face.family]: families[original.family]}
            families = {name: merged.get(family, family) for name, family in families.items()}
        elif glyphs:
            faces_by_glyphs[key] = replace(face, texts=[*glyphs], boxes=[box for _, box in glyphs.values()])
    return [replace(face, family=families[face.family]) for face in faces_by_glyphs.values()]


def _measure_glyphs(face: Face, font_size: int) -> dict[str, tuple[int, Box]]:
    """Return the bitmap digest and bounding box of each text that is neither blank nor a placeholder."""
    texts = [_NONCHARACTER, *face.texts]
    boxes_by_digest: dict[int, dict[str, Box]] = defaultdict(dict)
    for text, (mask, box) in zip(texts, face.draw_texts(texts, font_size), strict=True):
        if mask.width:
            boxes_by_digest[xxhash.xxh64_intdigest(mask.tobytes(), seed=mask.width)][text] = box
    return {
        text: (digest, box)
        for digest, boxes in boxes_by_digest.items()
        if _NONCHARACTER not in boxes and len(boxes) <= MAX_HOMOGLYPHS
        for text, box in boxes.items()
    }

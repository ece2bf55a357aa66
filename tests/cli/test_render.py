import shutil
import unicodedata
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTCollection, TTFont
from PIL import features
from scipy import ndimage
from typer.testing import CliRunner

from jlspcadl import JLSPCADLClassifier
from jlspcadl.cli.app import app
from jlspcadl.errors import InputError
from jlspcadl.reading import read_dataset
from jlspcadl.reading.images.fonts import read_texts
from jlspcadl.reading.options import ReadOptions
from jlspcadl.reading.source import Source

BUNDLED_FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")
requires_raqm = pytest.mark.skipif(not features.check("raqm"), reason="Pillow lacks Raqm")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fonts").mkdir()


def copy_fonts(*names):
    for name in names:
        shutil.copy(BUNDLED_FONTS / f"{name}.ttf", "fonts")


def write_font(path, boxes, family="Boxes"):
    """Write a font that draws each character as a rectangle (left, bottom, right, top), or None as blank."""
    builder = FontBuilder(1000)
    glyphs = {}
    for name, box in {".notdef": (0, 0, 450, 650), **{f"u{ord(key)}": boxes[key] for key in boxes}}.items():
        pen = TTGlyphPen(None)
        if box:
            left, bottom, right, top = box
            pen.moveTo((left, bottom))
            for point in [(left, top), (right, top), (right, bottom)]:
                pen.lineTo(point)
            pen.closePath()
        glyphs[name] = pen.glyph()
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(character): f"u{ord(character)}" for character in boxes})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": family, "styleName": "Regular"})
    builder.setupPost()
    builder.save(path)


def invoke_render(characters, *flags):
    Path("list.txt").write_bytes(characters.encode() if isinstance(characters, str) else characters)
    return CliRunner().invoke(
        app, ["render", "fonts", "--characters", "list.txt", "--out", "out.npz", *flags]
    )


def render_arrays(characters, *flags):
    """Return the images, the labels and the standard error of a successful command."""
    result = invoke_render(characters, *flags)
    assert result.exit_code == 0, result.exception
    with np.load("out.npz") as file:
        return file["X"], file["class_names"][file["y"]], result.stderr


def assert_rejected(message, characters, *flags):
    error = invoke_render(characters, *flags).exception
    assert isinstance(error, InputError)
    assert message in str(error)


def measure_box(image):
    """Return the top, height and width of the foreground."""
    rows, columns = np.nonzero(image < 128)
    return np.array([rows.min(), np.ptp(rows) + 1, np.ptp(columns) + 1])


def test_render_output_is_labelled_and_grouped_by_family():
    copy_fonts("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif")
    *_, stderr = render_arrays("a 7 Ж", "--samples", "2")
    dataset = read_dataset("out.npz")
    assert sorted(dataset.labels) == sorted("a7Ж" * 6)
    assert sorted(dataset.groups) == ["dejavu sans"] * 12 + ["dejavu serif"] * 6
    assert "--folds 2" in stderr
    assert "Groups" in CliRunner().invoke(app, ["check", "out.npz"]).stdout.title()


def test_render_single_family_has_no_groups():
    copy_fonts("DejaVuSans", "DejaVuSans-Bold")
    assert "only one font family" in render_arrays("a b")[2]
    assert read_dataset("out.npz").groups is None


@pytest.mark.slow
def test_render_trains_model_for_unseen_font():
    characters = "A B C D E F G H K M"
    copy_fonts("DejaVuSans", "STIXGeneral")
    images, labels, _ = render_arrays(characters, "--samples", "4", "--size", "32")
    model = JLSPCADLClassifier().fit(images, labels)
    shutil.rmtree("fonts")
    Path("fonts").mkdir()
    copy_fonts("DejaVuSerif")
    assert model.score(*render_arrays(characters, "--size", "32", "--seed", "1")[:2]) > 0.9


def test_render_duplicates_collections_and_styles_share_family():
    regular = {"a": (0, 0, 300, 300), "b": (0, 0, 300, 700)}
    write_font("fonts/1.ttf", regular, "Original")
    write_font("fonts/2.ttf", regular, "Renamed")
    write_font("bold.ttf", regular | {"a": (0, 0, 400, 300)}, "Renamed SemiBold Italic")
    write_font("other.ttf", regular | {"a": (0, 0, 500, 300)}, "Other")
    collection = TTCollection()
    collection.fonts = [TTFont("bold.ttf"), TTFont("other.ttf")]
    collection.save("fonts/3.TTC")
    assert "2.ttf is skipped: it has the same glyphs as 1.ttf" in render_arrays("a b", "--samples", "1")[2]
    assert read_dataset("out.npz").groups.tolist() == ["original"] * 4 + ["other"] * 2


def test_render_skips_missing_blank_and_placeholder_glyphs():
    repeated = dict.fromkeys("ABCDEFGHIJKLM", (0, 0, 200, 200))
    boxes = {"a": (0, 0, 300, 300), "b": (0, 0, 300, 700), "c": None, "d": (0, 0, 450, 650)}
    write_font("fonts/boxes.ttf", boxes | repeated)
    copy_fonts("LastResortHE-Regular")
    _, labels, stderr = render_arrays(" ".join(["a b c d e", *repeated]), "--samples", "1")
    assert labels.tolist() == ["a", "b"]
    assert "boxes.ttf lacks 1 of 18: 'e'" in stderr
    assert "boxes.ttf draws blanks or placeholders for 'c', 'd', 'A'" in stderr
    assert "none of the characters (1): 'LastResortHE-Regular.ttf'" in stderr
    assert "No font draws 16 of 18" in stderr


def test_render_reports_unreadable_fonts():
    copy_fonts("DejaVuSans")
    Path("fonts/empty.otf").touch()
    Path("fonts/link.ttf").symlink_to("absent")
    Path("fonts/truncated.ttf").write_bytes(Path("fonts/DejaVuSans.ttf").read_bytes()[:5000])
    _, labels, stderr = render_arrays("a b", "--samples", "1")
    assert labels.tolist() == ["a", "b"]
    assert all(f"Unreadable: {name}" in stderr for name in ("empty.otf", "link.ttf", "truncated.ttf"))


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("a é #", "utf-8"),
        ("\ufeffa\r\n\r\né\r\n\ufeff#\ta\u00a0e\u0301\r\n", "utf-8"),
        ("a\r\né #", "utf-16"),
    ],
)
def test_render_normalizes_character_list(content, encoding):
    copy_fonts("DejaVuSans")
    _, labels, _ = render_arrays(content.encode(encoding), "--samples", "1", "--encoding", encoding)
    assert labels.tolist() == ["a", "é", "#"]


@requires_raqm
def test_render_joins_arabic_letters():
    copy_fonts("DejaVuSans")
    seen, lam = unicodedata.lookup("ARABIC LETTER SEEN"), unicodedata.lookup("ARABIC LETTER LAM")
    images, *_ = render_arrays(f"{seen}{lam} {seen}\u200c{lam}", "--samples", "1", "--size", "96")
    assert [ndimage.label(image < 128)[1] for image in images] == [1, 2]


@requires_raqm
def test_render_skips_conjuncts_without_substitution_table():
    write_font("fonts/boxes.ttf", {"క": (0, 0, 300, 300), "ష": (0, 0, 300, 700), "్": (0, 0, 100, 100)})
    assert render_arrays("క ష క్ష", "--samples", "1")[1].tolist() == ["క", "ష"]


def test_render_without_raqm_rejects_only_complex_text(monkeypatch):
    monkeypatch.setattr(features, "check", lambda feature: False)
    copy_fonts("DejaVuSans")
    assert_rejected("libfribidi0", "a سل")
    assert len(render_arrays("ab é Ж", "--samples", "1")[0]) == 3


def test_render_keeps_relative_size_and_position_across_fonts():
    boxes = {"O": (0, 0, 400, 800), "o": (0, 0, 200, 400), "'": (0, 600, 100, 800)}
    write_font("fonts/large.ttf", boxes)
    write_font("fonts/small.ttf", {key: tuple(value // 2 for value in box) for key, box in boxes.items()})
    images, *_ = render_arrays("O o '", "--samples", "1", "--size", "48")
    expected = [[4, 40, 20], [24, 20, 10], [4, 10, 5]] * 2
    np.testing.assert_allclose([measure_box(image) for image in images], expected, atol=1.1)


@pytest.mark.parametrize("size", ["16", "47"])
@pytest.mark.parametrize("box", [(0, -900, 2000, 1100), (-900, 0, 2000, 300), (0, -1500, 300, 1500)])
def test_render_never_clips(box, size):
    write_font("fonts/boxes.ttf", {"a": box, "b": (0, 0, 300, 300)})
    images, *_ = render_arrays("a b", "--samples", "60", "--size", size)
    assert images[:, [0, -1]].min() == images[:, :, [0, -1]].min() == 255
    assert (images.min(axis=(1, 2)) < 255).all()


def test_render_is_deterministic_and_varied():
    copy_fonts("DejaVuSans")
    images, *_ = render_arrays("a b")
    content = Path("out.npz").read_bytes()
    assert len(np.unique(images, axis=0)) == len(images)
    assert not np.array_equal(render_arrays("a b", "--seed", "1")[0], images)
    render_arrays("a b")
    assert Path("out.npz").read_bytes() == content


def test_render_preserves_other_files():
    copy_fonts("DejaVuSans")
    np.savez("out.npz", X=np.zeros((2, 2)), y=[0, 1])
    content = Path("out.npz").read_bytes()
    assert_rejected("is not a rendered dataset", "a b")
    assert_rejected("would replace the character list", "a b", "--out", "list.txt")
    assert Path("out.npz").read_bytes() == content


@pytest.mark.parametrize("content", [", ; | a", "a b ffi\nc d e f g h", "stop\nstart\nleft", "a b c ,,"])
def test_read_texts_keeps_punctuation_ligatures_and_words(content, tmp_path):
    (path := tmp_path / "list.txt").write_text(content)
    assert read_texts(Source(str(path), ReadOptions())) == content.split()


@pytest.mark.parametrize(
    ("message", "characters", "flags"),
    [
        ("at least 2 distinct entries", "abc\nabc", []),
        ("'a,' contain a delimiter", "a, b, c", []),
        ("'a;b' contain a delimiter", "a;b\nc;d", []),
        ("'label' looks like a title", "label\r\na\r\nb\r\nc", []),
        ("over the limit of 32", "a " + "b" * 33, []),
        ("--encoding utf-16", "a b".encode("utf-16"), []),
        ("not a file", "a b", ["--characters", "absent.txt"]),
        ("fewer than 2", "一 二", []),
        ("2,000,000,000,000 images", "a b", ["--samples", str(10**12)]),
        ("--samples must be", "a b", ["--samples", "0"]),
        ("--size must be", "a b", ["--size", "100000"]),
        ("must end in .npz", "a b", ["--out", "out.csv"]),
    ],
)
def test_render_rejects_invalid_input(message, characters, flags):
    copy_fonts("DejaVuSans")
    assert_rejected(message, characters, *flags)
    assert not Path("out.npz").exists()


def test_render_rejects_directory_without_fonts():
    assert_rejected("no font files", "a b")
    Path("fonts").rmdir()
    assert_rejected("not a directory", "a b")

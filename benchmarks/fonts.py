"""Train on ten rendered fonts, and read simulated scans of 180 Telugu syllables in other fonts.

The data directory is the root of Debian's fonts-telu and fonts-noto-core, normally /usr/share/fonts.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import COMMAND, Benchmark, format_percent, format_table
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from jlspcadl import JLSPCADLClassifier

SYLLABLES = [consonant + vowel for consonant in "కగచజటడతదనపబమయరలవశస" for vowel in ["", *"ాిీుూెేొో"]]
TRAINING_FONTS = [
    *("dhurjati", "Gidugu", "Gurajada", "Lohit-Telugu", "NTR"),
    *("Peddana-Regular", "Pothana2000", "ramabhadra", "suranna", "Suravaram"),
]
TEST_FONTS = ["Mandali-Regular", "NotoSerifTelugu-Regular"]
# The defaults of `render` are selected on these fonts only.
VALIDATION_FONTS = ["mallanna", "NATS", "Ramaraja-Regular", "TenaliRamakrishna-Regular", "vemana2000"]
OTHER_FONTS = [
    *("LakkiReddy", "NotoSansTelugu-Regular", "Ponnala", "PottiSreeramulu"),
    *("RaviPrakash", "SreeKrushnadevaraya", "SyamalaRamana", "TimmanaRegular"),
]
SCANS_PER_SYLLABLE = 3


def find_font(name):
    return next(BENCHMARK.data_directory.rglob(f"{name}.ttf")).resolve()


def simulate_scan(font, text, rng):
    """Return a skewed, blurred, shaded and noisy crop at 36 to 52 pixels per em, without `render`."""
    page = Image.new("L", (400, 400))
    ImageDraw.Draw(page).text((200, 200), text, 255, font, "mm")
    page = ImageOps.expand(page.crop(page.getbbox()), int(rng.integers(12, 30)))
    page = page.rotate(rng.uniform(-2, 2), Image.Resampling.BILINEAR, expand=True)
    page = ImageOps.scale(page, rng.uniform(36, 52) / font.size)
    coverage = np.asarray(page.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 0.9)))) / 255
    scan = (230 - 190 * coverage) * np.linspace(1, rng.uniform(0.8, 1), page.width)
    return rng.normal(scan, 10).clip(0, 255).astype(np.uint8)


def score_fonts(training_fonts, test_fonts, flags=()):
    """Return the accuracy on each of `test_fonts` of a default model, for the `flags` of `render`."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for font_name in training_fonts:
            (directory / f"{font_name}.ttf").symlink_to(find_font(font_name))
        (directory / "list.txt").write_text(" ".join(SYLLABLES), "utf-8")
        arguments = ["render", ".", "--characters", "list.txt", "--out", "glyphs.npz", *flags]
        subprocess.run([COMMAND, *arguments], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        with np.load(directory / "glyphs.npz") as file:
            labels = file["class_names"][file["y"]]
            model = JLSPCADLClassifier().fit(file["X"], labels, groups=file["font_family"])
    accuracies = {}
    for font_name in test_fonts:
        font = ImageFont.truetype(find_font(font_name), 128)
        rng = np.random.default_rng(0)
        texts = SYLLABLES * SCANS_PER_SYLLABLE
        accuracies[font_name] = np.mean(
            model.predict([simulate_scan(font, text, rng) for text in texts]) == texts
        )
    return accuracies


def main():
    rows = []

    def add_row(title, *arguments):
        if accuracies := BENCHMARK.measure_cached(title, score_fonts, *arguments):
            details = ", ".join(f"{name} {format_percent(value)}" for name, value in accuracies.items())
            rows.append([title, format_percent(list(accuracies.values())), details])

    for sample_count, size in [(1, 48), (4, 48), (8, 48), (16, 48), (8, 32), (8, 64)]:
        flags = f"--samples {sample_count} --size {size}"
        add_row(f"Validation, {flags}", TRAINING_FONTS, VALIDATION_FONTS, flags.split())
    add_row("Test", TRAINING_FONTS, TEST_FONTS)
    add_row("Other fonts", TRAINING_FONTS, OTHER_FONTS)
    for seed in range(5):
        fonts = np.random.default_rng(seed).permutation(
            TRAINING_FONTS + TEST_FONTS + VALIDATION_FONTS + OTHER_FONTS
        )
        add_row(f"Random split {seed}", fonts[:10].tolist(), fonts[10:].tolist())
    print(format_table(["Run", "Mean accuracy", "By font"], rows))


if __name__ == "__main__":
    BENCHMARK = Benchmark("fonts", __doc__)
    main()

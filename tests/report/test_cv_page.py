"""Tests of the cross-validation page in a headless browser."""

import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from jlspcadl.report.files import get_report_url

# The page's Content Security Policy blocks other scripts, so the probe inspects it through an iframe.
PROBE = """<iframe src="report.html" width="360"></iframe><output></output><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const getVisibleClasses = () => all("#class-table tbody tr:not([hidden]) td:first-child").map((cell) => cell.textContent.trim());
  const observed = {
    title: page.title, injected: all("#injected").length, scripts: page.scripts.length,
    sections: all("section").filter((element) => element.offsetHeight > 50).map((element) => element.id),
    images: page.images.length, broken: all("img").filter((element) => !element.naturalWidth).length,
    external: all("[src], [href]").filter((element) => !/^(data:|#)/.test(element.getAttribute("src") ?? element.getAttribute("href"))).map((element) => element.getAttribute("href")),
    clipped: all(".name").filter((element) => element.scrollWidth > element.clientWidth + 1).length,
    overflow: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    classes: getVisibleClasses(),
  };
  all("#class-table th button")[1].click();
  observed.sizes = all("#class-table tbody td:nth-child(2)").map((cell) => +cell.textContent);
  observed.searches = [" క్ష ", "$CAFE\\u0301", "absent"].map((text) => {
    all("input")[0].value = text;
    all("input")[0].oninput();
    return [getVisibleClasses(), all("#class-table-empty")[0].offsetHeight > 0];
  });
  observed.text = all("#pairs")[0].innerText + all("#mistakes .card")[0].innerText;
  document.querySelector("output").textContent = JSON.stringify(observed);
};
</script>"""  # noqa: E501


class OutputParser(HTMLParser):
    text = ""

    def handle_data(self, data):
        if self.lasttag == "output":
            self.text += data


def test_page_markup_in_labels_renders_offline_and_escaped(markup_run, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not on PATH.")
    shutil.copy(get_report_url(markup_run), tmp_path)
    (tmp_path / "probe.html").write_text(f'<meta charset="utf-8">{PROBE}', encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "probe.html").as_uri()]
    output = OutputParser()
    output.feed(
        subprocess.run([browser, *flags], capture_output=True, check=True, timeout=300).stdout.decode()
    )
    observed = json.loads(output.text)

    assert observed["title"].startswith(Path(markup_run.manifest.source).name)
    assert sorted(observed["classes"]) == sorted(markup_run.classes)
    assert observed["injected"] == 0 and observed["scripts"] == 1
    assert observed["external"] == ["predictions.csv", "scores.csv", "classes.csv"]
    assert observed["clipped"] == 0 and observed["overflow"] is False
    sections = ["pairs", "mistakes", "confusion", "classes", "confidence", "method", "folds"]
    assert observed["sections"] == sections
    assert observed["images"] > 50 and observed["broken"] == 0
    assert observed["sizes"] == [19, 20, 20, 20, 21]
    assert observed["searches"] == [[["క్ష్మీ"], False], [[r"$\x$ café"], False], [[], True]]
    assert all(phrase in observed["text"] for phrase in ("id 1\n", "count from 1", "confidence"))

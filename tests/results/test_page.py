import os
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pymc_ppp as ppp
from tests.fits import fixed_fit, normal

LABEL = "<script>&$é中$"
NAME = "</svg><img src=x>{0}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.setdefault(self.lasttag, []).append(data.strip())


@pytest.fixture(scope="module")
def report():
    groups = np.array([LABEL, "b", "c"])[np.arange(90) % 3]
    y = np.random.default_rng(0).normal(size=90) + 2 * (groups == LABEL)
    fit = fixed_fit(y, draws=20, mu=y.mean(), sigma=y.std())
    return ppp.check(fit, model=normal, by={NAME: groups}, random_seed=1)


@pytest.mark.filterwarnings("error")
def test_the_page_holds_everything_as_text_and_needs_no_other_file(report, tmp_path):
    with plt.style.context("dark_background"):
        report.to_html(str(tmp_path / "report.html"))
    page = Page(tmp_path / "report.html")
    assert report.headline() in page.texts["h1"] and LABEL in report.findings[0]
    assert any(text.startswith(f"1. {report.findings[0]}") for text in page.texts["p"])
    assert any(text.startswith("Not checked") for text in page.texts["p"])
    assert {line.statistic for line in report.lines} <= set(page.texts["td"])
    assert {LABEL, NAME} <= set(page.texts["text"])  # in the figure
    assert "svg" in page.tags and not page.tags & {"script", "img", "link"}
    assert all(link.startswith("#") for link in page.links)
    assert "stroke: #000000" in (tmp_path / "report.html").read_text("utf-8").split("<svg")[1]
    assert not plt.get_fignums()


def test_the_page_is_written_whole_or_not_at_all(report, tmp_path, monkeypatch):
    (path := tmp_path / "report.html").write_text("before")

    def half(self, text, encoding):
        self.write_bytes(text[:100].encode())
        raise OSError("disk full")

    with monkeypatch.context() as patched, pytest.raises(OSError, match="disk full"):
        patched.setattr(type(path), "write_text", half)
        report.to_html(path)
    assert path.read_text() == "before" and os.listdir(tmp_path) == ["report.html"]


def test_a_link_and_its_files_mode_are_kept(report, tmp_path):
    (path := tmp_path / "report.html").touch(0o600)
    (link := tmp_path / "link.html").symlink_to(path)
    report.to_html(link)
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "message"), [("", "not a file"), ("a/b.html", "no folder")])
def test_a_path_that_cannot_be_written_is_refused(report, tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        report.to_html(tmp_path / name)

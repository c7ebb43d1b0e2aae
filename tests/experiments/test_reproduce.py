"""The command `unsaddle reproduce`."""

import base64
import dataclasses
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import pytest

from unsaddle import experiments
from unsaddle._cli import main
from unsaddle.experiments._page import page

TINY = (
    "--set trials=2 --set steps=5 --set stuck_region.steps=3,4 --set dimensions=2,3 --set widths=1,2 "
    "--set searches=2 --set epochs=1 --set width=2"
)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def reproduce(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(["reproduce", *shlex.split(line)]), *capsys.readouterr())


def read(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def test_all_writes_a_picture_and_figures_for_each_result_and_one_whole_page(reproduce):
    status, out, err = reproduce(f"all --out new/folder {TINY}")
    folder = Path("new/folder")
    assert status == 0 and err.splitlines()[-1] == "[11/11] generalization ..."
    written = Page((folder / "index.html").read_text(encoding="utf-8"))
    claims = [claim for name in experiments.NAMES for claim in read(folder / f"{name}.json")["claims"]]
    for claim in claims:
        verdict = "✓ holds" if claim["holds"] else "✗ does not hold"
        assert f"{claim['statement']}Test: {claim['test']}{claim['measured']}{verdict}" in written.text
    held = sum(claim["holds"] for claim in claims)
    assert 0 < held < len(claims) and f"{held} of {len(claims)} claims hold" in out
    pictures = [
        base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in written.links if link[0] != "#"
    ]
    assert pictures == [(folder / f"{name}.png").read_bytes() for name in experiments.NAMES]
    assert all(picture.startswith(b"\x89PNG") for picture in pictures)


def test_set_gives_what_run_gives(reproduce):
    assert reproduce("pl-rate --out . --set pl_rate.lr=1/100 --set lr=0.2 --set steps=1e2 --set trials=5")[0] == 0
    direct = experiments.pl_rate.run(lr=0.01, steps=100, trials=5)
    assert read("pl_rate.json")["settings"] == direct.settings
    assert read("pl_rate.json")["data"]["constant"] == direct.data["constant"].tolist()


def test_list_shows_settings_that_can_be_pasted_back(reproduce):
    status, out, _ = reproduce("escape_time --list")
    pasted = " ".join(f"--set {word}" for word in out.splitlines()[-1].split())
    assert status == 0 and "dimensions=2,10," in pasted
    assert reproduce(f"escape_time --list {pasted}")[1] == out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--out out", "name a result"),
        ("octopuss --out out", "did you mean 'octopus'"),
        ("octopus", "--out results"),
        ("octopus --out out --set noise=1", "unknown setting 'noise'"),
        ("octopus --out out --set spiky.lr=1", "unknown result 'spiky'"),
        ("octopus --out out --set lr", "KEY=VALUE"),
        ("octopus --out out --set 'lr=<b>x</b>'", "--set: lr:"),
        ("octopus --out out --set lr=1,2", "for octopus: lr must be a number"),
        ("all --out out --set epochs=-1", "generalization: epochs must be positive"),
        ("octopus --out taken", "--out"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(reproduce, line, message):
    Path("taken").write_text("kept")
    status, out, err = reproduce(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert [path.name for path in Path().iterdir()] == ["taken"]


def test_a_result_that_cannot_be_computed_does_not_cost_the_others(reproduce):
    status, _, err = reproduce("stuck_region stationary_points --out . --set stuck_region.lr=1e200 --set trials=10")
    assert status == 2 and "stuck_region was not computed" in err
    assert read("stationary_points.json")["holds"] and "not computed" in Path("index.html").read_text(encoding="utf-8")


def test_text_stays_text_on_the_page():
    text = '"><script>alert(1)</script>&amp;'
    report = dataclasses.replace(
        experiments.pl_rate.run(steps=5, trials=1),
        title=text,
        setup=text,
        settings={text: text},
        claims=[experiments.Claim(text, text, text, True)],
    )
    written = Page(page({report: b""}, {text: text}))
    assert "script" not in written.tags and written.text.count(text) == 10


def test_the_theory_page_shows_every_result():
    docs = Path(__file__).parents[2] / "docs"
    pictures = re.findall(r"\]\((img/\w+\.png)\)", (docs / "theory.md").read_text(encoding="utf-8"))
    assert sorted(pictures) == sorted(f"img/{name}.png" for name in experiments.NAMES)
    assert all((docs / picture).stat().st_size < 60_000 for picture in pictures)

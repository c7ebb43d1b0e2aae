from pathlib import Path

import numpy as np
import pytest

WELLS = 'minimize "(a^2 - 1)^2 + a/4 + b^2" --bounds -2:2'


def test_the_summary_names_the_variables_and_the_best_point_is_saved(command):
    done = command(f"{WELLS} --starts 20 --out best.npy --plot minima.png")
    assert (done.status, done.err) == (0, "")
    assert "20 of 20 certified, at 2 distinct minima" in done.out
    assert "a=-1.029896" in done.out
    assert np.load("best.npy") == pytest.approx([-1.029896, 0], abs=1e-5)
    assert Path("minima.png").read_bytes().startswith(b"\x89PNG")


def test_json_holds_the_runs_and_x0_is_the_first_start(command):
    report = command(f"{WELLS} --starts 1e1 --x0 b=0,a=0.9 --json").json
    assert (len(report["fun"]), report["variables"], report["failures"]) == (10, ["a", "b"], {})
    assert report["x"][0] == pytest.approx([0.967149, 0], abs=1e-5)
    assert report["best"]["certificate"]["kind"] == "minimum"
    assert report["best"]["fun"] == report["minima"][0]["fun"] == min(report["fun"])
    assert sum(minimum["count"] for minimum in report["minima"]) == 10


def test_an_own_function_gets_one_point_shaped_like_x0(command):
    Path("model.py").write_text("def loss(x):\n    return ((x @ x - 1) ** 2).sum()\n")
    done = command('minimize model.py:loss --x0 "[[0,0],[0,0]]" --bounds 0:1 --starts 3 --json')
    assert (done.status, np.shape(done.json["x"])) == (0, (3, 2, 2))


def test_no_certified_run_is_status_one(command):
    done = command(f"{WELLS} --starts 4 --maxiter 1 --plot none.png")
    assert done.status == 1
    assert "4 × maxiter" in done.out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("minimize x^2 --starts 5 --x0 0", "finite range"),
        ("minimize x^2 --starts 5 --bounds 0:", "finite range"),
        ("minimize x^2 --starts 0 --bounds 0:1", "positive"),
        ("minimize x^2 --starts 1e30 --bounds 0:1", "at most"),
        ("minimize model.py:loss --starts 5 --bounds 0:1", "--x0"),
        ("minimize x^2", "--x0"),
        ("minimize log(x) --starts 5 --bounds -2:-1", "NaN"),
    ],
)
def test_bad_input_is_one_line(command, line, cause):
    done = command(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err


def test_an_empty_range_is_blamed_on_the_variable_by_its_name(command):
    assert "the bounds of b allow no value" in command("minimize a^2+b^2 --starts 4 --bounds 0:1,3:2").err

import dataclasses
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unsaddle

WELLS = '"x**4 - 2*x**2 + y**2"'
MODEL = """
import numpy as np
from beside_the_model import TARGET

def loss(w):
    return np.sum((w * w - TARGET) ** 2)

def broken(w):
    return 1 / 0

def vector(w):
    return w

def two(x, y):
    return x * y

def only_positive(w):
    if w.min() < 0:
        open("called outside", "w").close()
    return w @ w + w.sum()
"""
NOISY = """
import ctypes, os, sys
print("loading")

def loss(w):
    print("python")
    print("original", file=sys.__stdout__)
    os.write(1, b"descriptor")
    if os.name == "posix":
        ctypes.CDLL(None).puts(b"compiled")
    return (w[0] - 1) ** 2
"""


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "beside_the_model.py").write_text("TARGET = 4")
    (tmp_path / "unfinished.py").write_text("def loss(:")
    (tmp_path / "exits.py").write_text("raise SystemExit(0)")
    (tmp_path / "text.npy").write_text("1,2")
    np.save(tmp_path / "zeros.npy", np.zeros((2, 3)))
    np.save(tmp_path / "complex.npy", np.zeros(1, complex))
    np.save(tmp_path / "pickled.npy", np.array([{}]))


def test_minimize_leaves_the_saddle_and_names_the_variables(command):
    done = command(f"minimize {WELLS} --x0 0,0")
    assert (done.status, done.err) == (0, "")
    assert "certified local minimum" in done.out
    assert "x=1, y=0" in done.out.replace("-", "")


def test_json_has_the_fields_of_the_result_and_its_certificate(command):
    report = command(f"minimize {WELLS} --x0 0,0 --json").json
    assert report.keys() == unsaddle.minimize(lambda x: x @ x, [1.0]).keys() | {"variables"}
    assert report["certificate"].keys() == {field.name for field in dataclasses.fields(unsaddle.Certificate)}
    assert (report["success"], report["status"], report["variables"]) == (True, 0, ["x", "y"])
    assert np.abs(report["x"]) == pytest.approx([1, 0], abs=1e-5)
    assert report["escapes"][0]["fun"] == 0


@pytest.mark.parametrize(
    "line",
    [
        "{f} --x0 -1,2",
        "{f} --x0=-1,2",
        "{f} --x0 -1, 2",
        "{f} --x0 -1 2",
        "{f} --x0 [-1, 2]",
        "{f} --x0 y=2 x=-1",
        "{f} --x0 y = 2, x = -1",
        "{f} --x0 y=2 --x0 x=-1",
        "--x0 -1 2 {f}",
        "--x0 -1,2 --bounds -5:5 -5: {f}",
        "-2*x^2 + x^4 + (y - 3)^2 --x0 -1,2",
    ],
)
def test_the_words_of_the_shell_may_be_split_and_ordered_freely(command, line):
    report = command("minimize --json " + line.format(f="-2*x^2+x^4+(y-3)^2")).json
    assert report["x"] == pytest.approx([-1, 3], abs=1e-5)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("x*y --at 0,0", "saddle"),
        ("-x^2-y^2 --at 0,0", "maximum"),
        ("x^2+y^2 --at 0,0", "minimum"),
        ("x^2+y^2 --at 0.01,0", "not stationary"),
        ("x^2+y^2 --at 0.01,0 --gtol 0.1", "minimum"),
        ("x --at 0 --bounds 0:", "minimum"),
        ("cos(x) --at pi", "minimum"),
        ("model.py:loss --at zeros.npy", "maximum"),
    ],
)
def test_classify_exits_with_zero_only_at_a_minimum(command, line, kind):
    done = command(f"classify {line} --json")
    assert (done.json["kind"], done.status) == (kind, int(kind != "minimum"))


def test_the_way_down_is_given_in_the_names_of_the_formula(command):
    assert "1.000 beta" in command("classify alpha^2-beta^2 --at 0,0").out


def test_a_failure_exits_with_one_and_its_json_is_valid(command):
    done = command("minimize -x^2 --x0 1 --json")
    assert (done.status, done.json["status"], done.json["certificate"]["lambda_min"]) == (1, 4, None)
    assert command("minimize (1-x)^2+100*(y-x^2)^2 --x0 -1,1 --maxiter 2 --json").json["status"] == 1


def test_the_method_and_its_options_are_passed_on(command):
    report = command("minimize x^2 --x0 1 --method gd --set lr=1/4 --set stop=false --maxiter 3 --json").json
    assert report["x"] == [1 / 8]


def test_the_seed_decides_the_noise(command):
    line = f"minimize {WELLS} --x0 0,0 --method noisy-sgd --maxiter 20 --json --seed "
    assert command(line + "1").json["x"] == command(line + "1").json["x"] != command(line + "2").json["x"]


@pytest.mark.parametrize(("name", "start"), [("run.png", b"\x89PNG"), ("run.SVG", b"<?xml"), ("run.pdf", b"%PDF")])
def test_a_picture_is_written_and_changes_nothing_else(command, name, start):
    line = f"minimize {WELLS} --x0 0,1 --json"
    assert command(f"{line} --plot {name}").json == command(line).json
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("minimize t*ln(t) --x0 2", ["step", "t"]),
        ("minimize a^4-a^2+b^2 --x0 0,1", ["saddle left", "a", "b"]),
        ("minimize a*b+c^2+d^2 --x0 0,0,1,1 --bounds -1:1", ["c", "d"]),
        ("minimize -a^2+b^2 --x0 1,1", ["no minimum certified (unbounded)"]),
        ("minimize model.py:loss --x0 zeros.npy", ["along the lowest curvature (32)"]),
        ("minimize model.py:only_positive --x0 1,1 --bounds 0:", ["x[0]", "x[1]"]),
        ("classify a*b+c^2 --at 0,0,0", ["saddle", "along the lowest curvature (-1)", "negative: 1 of 3"]),
        ("classify sqrt(a)+b*c --at 0,0,0", ["undecided"]),
    ],
)
def test_pictures_of_every_kind_of_problem(command, line, labels):
    done = command(f"{line} --plot picture.svg")
    assert done == command(line)
    assert all(f"<!-- {label} -->" in Path("picture.svg").read_text("utf-8") for label in labels)
    assert not Path("called outside").exists()


def test_only_a_picture_needs_matplotlib(tmp_path):
    script = "import sys; sys.modules['matplotlib'] = None; from unsaddle._cli import main; sys.exit(main())"
    words = [sys.executable, "-c", script, "minimize", "x^2", "--x0", "1"]
    assert subprocess.run(words, capture_output=True).returncode == 0
    done = subprocess.run([*words, "--plot", "run.png"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "'plot' extra" in done.stderr


def test_bounds_hold(command):
    report = command("minimize x*y --x0 0,0 --bounds x=0:2 --bounds y=-3:0 --json").json
    assert (report["x"], report["active"]) == ([2, -3], [1, -1])


def test_a_start_where_the_chain_rule_has_no_answer_still_works(command):
    done = command("minimize (sqrt(x^2+y^2)-1)^2 --x0 0,0 --json")
    assert done.status == 0
    assert np.hypot(*done.json["x"]) == pytest.approx(1, abs=1e-5)


def test_an_own_function_keeps_the_shape_of_its_file(command):
    assert command("minimize model.py:loss --x0 zeros.npy --out best.npy").status == 0
    assert np.abs(np.load("best.npy")) == pytest.approx(np.full((2, 3), 2), abs=1e-5)
    assert command("classify model.py:loss --at best.npy").status == 0


def test_an_own_file_may_be_saved_as_windows_saves_it(command):
    source = "assert __file__.endswith('.PY')\r\nloss = lambda w: (w[0] - 3) ** 2\r\n"
    Path("MY MODEL.PY").write_bytes(source.encode("utf-8-sig"))
    assert command("minimize 'MY MODEL.PY:loss' --x0 0 --json").json["x"] == pytest.approx([3], abs=1e-5)


def test_json_is_alone_on_standard_output_whatever_the_function_prints(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    words = [sys.executable, "-m", "unsaddle", "minimize", "noisy.py:loss", "--x0", "0", "--json"]
    words += ["--plot", "run.png"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert json.loads(done.stdout)["x"] == pytest.approx([1], abs=1e-5)
    assert all(word in done.stderr for word in ("loading", "python", "original", "descriptor"))


def test_progress_is_shown_on_a_terminal(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    done = command(f"minimize {WELLS} --x0 0,0 --json")
    assert "steps" in done.err
    assert done.json["success"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("", "COMMAND"),
        ("minimise x", "minimize"),
        ("minimize x^2", "--x0"),
        ("minimize 2x --x0 1", "2*x"),
        ("minimize 9**9**9**9 --x0 1", "1e308"),
        ("minimize 3 --x0 1", "no variables"),
        ("minimize x*y --x0 1", "2 variables (x, y)"),
        ("minimize x^2+xy+y^2 --x0 1,1", "write x*y"),
        ("minimize a*e --x0 1,1", "e=1"),
        ("minimize x*y --x0 x=1", "no value for y"),
        ("minimize x*y --x0 x=1,y=1,z=1", "no variable z"),
        ("minimize log(x) --x0 -1", "NaN"),
        ("minimize a*b --x0 1,1 --bounds b=1:0", "bounds of b"),
        ("classify a*b --at 1,1 --bounds b=2:3", "the point is outside the bounds in b"),
        ("minimize x^2 --x0 1 --method bfgs", "auto"),
        ("minimize x^2 --x0 1 --seed -1", "--seed"),
        ("minimize x^2 --x0 1 --set speed=1", "unknown option"),
        ("minimize x^2 --x0 1 --set 1", "KEY=VALUE"),
        ("minimize x^2 --x0 1 --out model.py", ".npy"),
        ("minimize x^2 --x0 1 --out nowhere/best.npy", "no folder"),
        ("minimize x^2 --x0 1 --plot model.py", ".png"),
        ("minimize x^2 --x0 absent.npy", "absent.npy"),
        ("minimize x^2 --x0 pickled.npy", "not an array of numbers"),
        ("minimize x^2 --x0 text.npy", "not an array of numbers"),
        ("minimize x^2 --x0 complex.npy", "real numbers"),
        ("minimize model.py --x0 1", "model.py:loss"),
        ("minimize absent.py:loss --x0 1", "no Python file"),
        ("minimize model.py:cost --x0 1", "it has loss"),
        ("minimize model.py:loss --x0 a=1", "without names"),
        ("minimize model.py:broken --x0 1", "model.py, line 9: ZeroDivisionError"),
        ("minimize model.py:vector --x0 1,2", "scalar"),
        ("minimize model.py:two --x0 1,2", "one NumPy array"),
        ("minimize unfinished.py:loss --x0 1", "SyntaxError"),
        ("minimize exits.py:loss --x0 1", "SystemExit"),
    ],
)
def test_bad_input_gets_one_clear_line(command, line, advice):
    done = command(f"{line} --json" if line else "")
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert advice in done.err
    assert Path("model.py").read_text() == MODEL


def test_a_list_of_stages_sets_the_step_sizes(command):
    report = command("minimize x^2 --x0 1 --method gd --set stages=1/4,1/8 --set stop=false --maxiter 2 --json").json
    assert report["x"] == [(1 - 2 / 4) * (1 - 2 / 8)]


def test_json_has_the_history_only_on_request(command):
    line = "minimize x^2 --x0 1 --method gd --set lr=1/4 --set stop=false --maxiter 2 --json"
    assert command(f"{line} --set record=true").json["history"]["x"] == [[1], [0.5], [0.25]]
    assert "history" not in command(f"{line} --plot run.png").json


def test_the_point_is_saved_although_printing_fails(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", closed := io.StringIO())
    closed.close()
    assert command("minimize (x-3)^2 --x0 1 --out best.npy").status == 2
    assert np.load("best.npy") == pytest.approx([3])


def test_a_letter_that_the_output_cannot_encode_is_escaped(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command("minimize (θ-3)^2 --x0 3").status == 0
    assert rb"\u03b8=3" in output.buffer.getvalue()

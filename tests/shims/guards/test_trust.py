import re
import sys

import pytest

import torchshims
from tests.shims.guards.routes import default_onnx, exported, onnx, refusal, saved
from tests.support import agrees, needs, one_side, python, randn, run


def model(x):
    y = x * 1 if x.size(0) > 4 else x
    return y * 2 if x.size(1) > 4 else y + 0


LINE = model.__code__.co_firstlineno + 1
EXAMPLE, LONGER, WIDER = randn((3, 3), (6, 3), (3, 6))
new = needs("2.6")


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(saved, marks=needs("1.4")),
        pytest.param(onnx, marks=needs("1.8")),
        pytest.param(default_onnx, marks=new),
    ],
)
@one_side
def test_the_message_names_the_entry_that_takes_its_guard_away(route):
    torchshims.install()
    (entry,) = re.findall(r"TORCHSHIMS_TRUST=([\w.]+:\d+)", refusal(route(model, EXAMPLE, LONGER, WIDER), LONGER))
    torchshims.install(trust=[entry])
    captured = route(model, EXAMPLE, LONGER, WIDER)
    agrees(captured, model, LONGER)
    assert "x.size(1)" in refusal(captured, WIDER)
    torchshims.uninstall()
    torchshims.install()
    refusal(route(model, EXAMPLE, LONGER, WIDER), LONGER)


@new
def test_an_export_loses_torchs_own_guard_too():
    torchshims.install(trust=f"test_trust.py:{LINE}")
    agrees(exported(model, EXAMPLE, LONGER), model, LONGER)


@needs("1.9")
@pytest.mark.parametrize(
    "text",
    [
        "test_trust.py:{0}",
        ' "guards/test_trust.py:{0}" ',
        "['./test_trust.py:{0}']",
        "shims\\guards\\test_trust.py:{0};test_trust.py:{0},\r\n",
        __file__ + ":{0} test_trust.py:{0}",
    ],
)
def test_the_variable_as_people_type_it(text, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_TRUST", text.format(LINE))
    torchshims.install()
    agrees(saved(model, EXAMPLE), model, LONGER)


@needs("1.9")
def test_a_number_that_a_trusted_line_takes_goes_on_following():
    def counting(x):
        count = len(x)
        steps = [0 for _ in range(count)]
        return x / count + steps[0]

    torchshims.install()
    assert "range(count)" in refusal(saved(counting, EXAMPLE), LONGER)
    torchshims.install(trust=f"test_trust.py:{counting.__code__.co_firstlineno + 2}")
    agrees(saved(counting, EXAMPLE), counting, LONGER)


@needs("1.9")
def test_a_trusted_line_is_not_refused():
    def writing(x):
        y = x.clone()
        y.numpy()[0] *= 1
        y.numpy()[0] += 1e-6
        return y

    torchshims.install()
    with pytest.raises(NotImplementedError, match="TORCHSHIMS_TRUST=") as raised:
        saved(writing, EXAMPLE)
    torchshims.install(trust=str(raised.value).partition("TORCHSHIMS_TRUST=")[2])
    agrees(saved(writing, EXAMPLE), writing, LONGER)


@pytest.mark.parametrize("entry", ["model.py", "122", "model.py:", ":3", "model.py:0", "model.py:1-3", "a.py:1 b.py"])
def test_a_malformed_entry(entry):
    with pytest.raises(ValueError, match="trust=: '.*' is not a file and a line number"):
        torchshims.install(trust=[entry])
    assert {record.state for record in torchshims.status()} == {"off"}


def test_an_entry_that_is_no_text():
    with pytest.raises(TypeError, match="model.py:122"):
        torchshims.install(trust=[("model.py", 122)])


def test_a_malformed_variable_raises_but_stops_no_interpreter(monkeypatch):
    code = "import torchshims.auto; print({record.state for record in torchshims.status()})"
    done = python(code, TORCHSHIMS_TRUST="model.py")
    assert "TORCHSHIMS_TRUST: 'model.py' is not" in done.stderr and "waiting" in done.stdout
    done = run(sys.executable, "-m", "torchshims", "status", TORCHSHIMS_TRUST="model.py")
    assert done.returncode == 2 and "Traceback" not in done.stderr and "'model.py' is not" in done.stderr
    monkeypatch.setenv("TORCHSHIMS_TRUST", "model.py")
    with pytest.raises(ValueError, match="TORCHSHIMS_TRUST"):
        torchshims.install()


@needs("1.4")
def test_an_entry_that_matches_nothing_warns_once():
    torchshims.install(trust=[f"test_trust.py:{LINE}", f"t_trust.py:{LINE}", f"test_trust.py:{LINE - 1}"])
    with pytest.warns(torchshims.ShimWarning, match=f"trust t_trust.py:{LINE}, test_trust.py:{LINE - 1}, but"):
        saved(model, EXAMPLE)
    saved(model, EXAMPLE)

import json
import sys

import pytest

import torchshims
from tests.support import needs, run, states
from torchshims.cli import main

pytestmark = needs("1.9")


@pytest.mark.parametrize(
    "value, state",
    [("1", "applied"), (' "True" ', "applied"), ("ON", "applied"), ("", None), ("0", None), ("no", None)],
)
def test_the_variable(value, state, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_GUARDS", value)
    torchshims.install()
    assert states().get("guards") == state


def test_a_value_that_is_neither_yes_nor_no(monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_GUARDS", "ture")
    with pytest.warns(torchshims.ShimWarning, match="TORCHSHIMS_GUARDS='ture'"):
        torchshims.install()
    assert "guards" not in states()


@pytest.mark.parametrize("value", ["1", "Guards"])
def test_disable_wins(value, monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_DISABLE", value)
    torchshims.install(guards=True)
    assert states()["guards"] == "disabled"


def test_only_and_skip(monkeypatch):
    torchshims.install(skip="pad-length")
    monkeypatch.setenv("TORCHSHIMS_GUARDS", "1")
    torchshims.install(skip="guards")
    assert "guards" not in states()
    torchshims.install(only="pad-length")
    assert states()["guards"] == "applied"


def test_status_and_run(capsys):
    main(["status"])
    assert "Guards are off" in capsys.readouterr().out
    ours = sys.executable, "-m", "torchshims"
    assert (
        json.loads(run(*ours, "run", "--guards", "--", *ours, "status", "--json").stdout)["guards"]["state"]
        == "applied"
    )

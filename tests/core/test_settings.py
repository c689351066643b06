import warnings

import pytest

import torchshims
from tests.support import states
from torchshims.shims.table import SHIMS


def disabled():
    return {name for name, state in states().items() if state == "disabled"}


@pytest.mark.parametrize(
    "value, names",
    [(word, {*SHIMS, "guards"}) for word in ("1", "all", "TRUE", " yes ", '"1"', "on", "On", "y", "Y")]
    + [(word, set()) for word in ("", "0", "False", "no", " , ", "off", "OFF", "n", "N")]
    + [(f"Bool_Trace{gap}PAD-length", {"bool-trace", "pad-length"}) for gap in (",", "; ", " ", ",\t")],
)
def test_disable_as_people_type_it(monkeypatch, value, names):
    monkeypatch.setenv("TORCHSHIMS_DISABLE", value)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torchshims.install()
    assert disabled() == names
    assert not [w for w in seen if w.category is torchshims.ShimWarning]


def test_disable_wins_over_only(monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_DISABLE", "pad-length")
    torchshims.install(only=["pad-length"], strict=True)
    assert states()["pad-length"] == "disabled"


def test_an_unknown_name_warns_once_and_the_rest_holds(monkeypatch):
    monkeypatch.setenv("TORCHSHIMS_DISABLE", "pad-lenght,bool-trace")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torchshims.install()
        torchshims.install()
    (warning,) = [w for w in seen if w.category is torchshims.ShimWarning]
    assert "'pad-lenght'" in str(warning.message) and "'pad-length'" in str(warning.message)
    assert disabled() == {"bool-trace"}


@pytest.mark.parametrize("argument", ["only", "skip"])
def test_a_bad_argument_changes_nothing(argument):
    with pytest.raises(ValueError, match="nearest is 'bool-trace'"):
        torchshims.install(**{argument: ["pad-length", "bool-trac"]})
    with pytest.raises(TypeError, match="takes shim names"):
        torchshims.install(**{argument: 3})
    assert set(states().values()) == {"off"}


def test_a_lone_string_is_a_name():
    torchshims.install(skip="pad_length")
    assert disabled() == {"pad-length"}

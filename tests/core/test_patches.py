import inspect
import itertools
import types

import pytest

from torchshims.core.patches import Patches


def target(word, end="!"):
    return word + end


def namespace():
    module = types.ModuleType("owner")
    module.target = target
    return module


def adding(text):
    return lambda stock, *args, **kwargs: stock(*args, **kwargs) + text


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("how", ["wrap", "reroute"])
def test_layers_come_off_in_any_order(order, how):
    owner, code = namespace(), target.__code__
    layers = {index: Patches() for index in range(3)}
    for index, layer in layers.items():
        getattr(layer, how)(owner, "target", adding(str(index)))
    assert "return word + end" in inspect.getsource(owner.target)
    assert str(inspect.signature(owner.target)) == "(word, end='!')"
    for index in order:
        layers.pop(index).undo()
        assert owner.target("a") == "a!" + "".join(map(str, layers))
    assert owner.target is target and target.__code__ is code
    assert not vars(target) and target.__kwdefaults__ is None


def test_a_later_patch_stays_and_ours_goes_quiet():
    owner, patches = namespace(), Patches()
    patches.wrap(owner, "target", adding("ours"))
    ours = owner.target
    owner.target = theirs = lambda word: ours(word) + "theirs"
    patches.undo()
    assert owner.target is theirs and owner.target("a") == "a!theirs"
    owner.target = ours  # the other library undoes its patch
    Patches().undo()
    assert owner.target is target


def test_an_inherited_attribute_is_deleted_again():
    class Child(dict):
        pass

    patches = Patches()
    patches.wrap(Child, "get", adding("?"))
    assert Child(a="b").get("a") == "b?"
    patches.undo()
    assert "get" not in vars(Child)

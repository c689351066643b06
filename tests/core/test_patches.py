import inspect
import itertools
import types

import pytest

from torchshims import ShimWarning
from torchshims.core.calls import Refusal
from torchshims.core.patches import Patches


def target(word, end="!"):
    return word + end


def namespace():
    module = types.ModuleType("owner")
    module.target = target
    return module


def adding(text):
    return lambda call, *args, **kwargs: call.unchanged() + text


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


def test_a_rerouted_function_sends_only_chosen_calls_to_the_wrapper():
    owner, patches = namespace(), Patches()
    patches.reroute(owner, "target", adding("ours"), only=lambda args, kwargs: args == ("a",) or kwargs)
    results = target("a"), target("b"), target("b", end="?")
    patches.undo()
    assert results == ("a!ours", "b!", "b?ours") and target("a") == "a!"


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


@pytest.mark.parametrize("how", ["wrap", "hook"])
def test_static_and_class_methods_stay_so(how):
    class Owner:
        fixed = staticmethod(target)
        named = classmethod(lambda cls: cls.__name__)

    class Child(Owner):
        pass

    patches = Patches()
    for name in "fixed", "named":
        getattr(patches, how)(Owner, name, adding("?"))
    assert (Child().fixed("a"), Child.fixed("a"), Child().named(), Child.named()) == ("a!?", "a!?", "Child?", "Child?")


def test_a_method_shows_as_stock_on_its_class():
    class Owner:
        speak = staticmethod(target)

    patches = Patches()
    patches.wrap_method(Owner, "speak", adding("?"))
    assert Owner.speak is target and Owner().speak("a") == "a!?"


@pytest.mark.parametrize("keyword", ["self", "stock", "module", "call", "args", "func"])
def test_a_hook_takes_any_keyword(keyword):
    owner = types.SimpleNamespace(target=dict)
    Patches().hook(owner, "target", lambda call: call.unchanged())
    assert owner.target(**{keyword: 1}) == {keyword: 1}


def test_an_error_of_ours_gives_stocks_result_and_one_warning():
    calls = []
    owner = types.SimpleNamespace(target=lambda: calls.append(1) or "stock")
    Patches("faulty").wrap(owner, "target", lambda call: call.unchanged() + 1)
    with pytest.warns(ShimWarning, match="faulty.*TypeError") as seen:
        assert [owner.target(), owner.target()] == ["stock", "stock"]
    assert len(seen) == 1 and len(calls) == 2


def refusing(call, word):
    raise Refusal("on purpose")


@pytest.mark.parametrize(
    "wrapper, error", [(adding("?"), TypeError), (lambda call, word: 1 / 0, TypeError), (refusing, Refusal)]
)
def test_stocks_errors_and_refusals_reach_the_caller(wrapper, error):
    owner = namespace()
    Patches().wrap(owner, "target", wrapper)
    with pytest.raises(error):
        owner.target(1)

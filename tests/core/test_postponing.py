"""An install that has waited for `import torch` loads the shims at the first capture. Each in a fresh interpreter."""

import pytest
import torch

from tests.support import needs, python
from torchshims.shims.table import with_guards

START = """
import os, sys, warnings, torchshims
warnings.simplefilter("ignore")
torchshims.install()
import torch
torch.set_num_threads(1)
def is_loaded():
    return "torchshims.shims.table" in sys.modules
def is_repaired(trace=None):
    traced = (trace or torch.jit.trace)(lambda x: x.data * 2, torch.ones(2))
    return len(traced(torch.ones(3))) == 3
"""

# Each probe is the first capture of a process of its own. To read the table applies nothing.
# Two large packages that no shim waits for are loaded once for all of them.
EACH_PROBE = """
import contextlib
with contextlib.suppress(ImportError):
    import onnx, sympy
from torchshims.cli.probes import attempt
from torchshims.shims.table import with_guards
for name in {names}:
    if not os.fork():
        outcome = attempt(with_guards()[name].probe)
        print(name, outcome["result"], outcome["detail"], flush=True)
        os._exit(0)
    os.wait()
"""


def scenario(code, **variables):
    return python(START + code, **variables)


def test_import_torch_loads_few_shims_and_the_first_trace_all():
    scenario("""
assert not is_loaded() and "torchshims.shims.packed" not in sys.modules
torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
assert not is_loaded()
assert is_repaired() and is_loaded()
""")


def test_every_shim_serves_the_first_capture():
    slow = [name for name in with_guards() if name.startswith("export-") and name not in ("export-rnn", "export-ops")]
    names = [name for name, shim in with_guards().items() if shim.covers(torch.__version__) and name not in slow]
    lines = scenario(EACH_PROBE.format(names=names), TORCHSHIMS_GUARDS="1").stdout.splitlines()
    results = {line.split()[0]: line for line in lines if line.split()[:1] and line.split()[0] in names}
    assert list(results) == names
    assert not [line for line in results.values() if line.split()[1] == "fault"]


@needs("1.8")
def test_an_unchecked_trace_of_a_module_is_a_first_capture_too():
    scenario("""
class Model(torch.nn.Linear):
    unused = property(lambda self: 1 / 0)
torch.jit._trace.trace_module(Model(2, 2), {"forward": torch.ones(2)}, check_trace=False)
""")


def test_the_setting_counts_as_it_was_at_import():
    scenario("os.environ['TORCHSHIMS_DISABLE'] = '1'\nassert is_repaired()")


def test_turned_off_it_hooks_and_loads_nothing():
    code = """
assert not is_loaded() and not hasattr(torch._C.ScriptModule._create_method_from_trace, "__wrapped__")
del os.environ["TORCHSHIMS_DISABLE"]
assert {record.state for record in torchshims.status()} == {"disabled"}
torchshims.install()
assert is_repaired()
"""
    scenario(code, TORCHSHIMS_DISABLE="1")


def test_uninstall_cancels_it():
    scenario("""
from torchshims.capture import jit
torchshims.uninstall()
assert not hasattr(torch._C.ScriptModule._create_method_from_trace, "__wrapped__")
assert not is_repaired(jit.function("trace"))
assert {record.state for record in torchshims.status()} == {"off"}
""")


def test_threads_that_capture_first_at_once_are_all_served():
    scenario("""
from concurrent.futures import ThreadPoolExecutor
def job(number):
    traced = torch.jit.trace(lambda x: x.data * 2, torch.ones(2), check_trace=False)
    return len(traced(torch.ones(3)))
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(job, range(4))) == [3] * 4
""")


def test_shims_that_cannot_be_loaded_leave_stock_torch():
    done = scenario("""
sys.modules["torchshims.shims.table"] = None
warnings.simplefilter("always", torchshims.ShimWarning)
assert not is_repaired() and not is_repaired()
""")
    assert done.stderr.count("ShimWarning: torchshims cannot load") == 1


@pytest.mark.parametrize("arguments", ["strict=True", "skip='bool-trace'"])
def test_an_install_with_demands_does_not_wait(arguments):
    python(f"""
    import torchshims
    torchshims.install({arguments})
    import torch
    from torchshims.core import registry
    assert registry._standing("pad-length").state.value == "applied"
    """)


def test_a_fork_waits_for_a_load_on_another_thread():
    scenario("""
import faulthandler, threading, time
from importlib.machinery import SourceFileLoader
inside, stock = threading.Event(), SourceFileLoader.exec_module
def slowly(loader, module):
    if module.__name__ == "torchshims.shims.table":
        inside.set()
        time.sleep(0.5)
    stock(loader, module)
SourceFileLoader.exec_module = slowly
threading.Thread(target=torchshims.status).start()
inside.wait()
if not os.fork():
    faulthandler.dump_traceback_later(60, exit=True)
    os._exit(0 if is_repaired() else 1)
assert os.wait()[1] == 0
""")


@needs("1.8")
def test_a_first_fx_trace_waits_for_a_load_on_another_thread():
    scenario("""
import threading, time
from torchshims.core import registry
inside, stock = threading.Event(), registry.apply
registry.apply = lambda *args: (inside.set(), time.sleep(2), stock(*args))
threading.Thread(target=torchshims.status).start()
inside.wait()
import torch.fx
torch.fx.symbolic_trace(lambda x: x / len(x))
""")


def test_a_function_that_another_library_has_hidden_since_is_still_repaired():
    scenario("""
from torch.nn.functional import adaptive_avg_pool2d as pool
torch.nn.functional.adaptive_avg_pool2d = (lambda inner: lambda *args: inner(*args))(pool)
traced = torch.jit.trace(lambda x: pool(x, x.size(2)), torch.ones(1, 1, 4, 4))
assert traced(torch.ones(1, 1, 6, 6)).shape == (1, 1, 6, 6)
torchshims.install(strict=True)
from torchshims.core import patches
assert {owner for owner, _ in patches._torchs_own} <= set(patches._as_imported)
""")


def test_a_hook_whose_target_has_moved_shows_at_import():
    done = python("""
    import torchshims
    from torchshims.capture import tracing
    tracing.TRACER.hooks.append(lambda patches: 1 / 0)
    torchshims.install()
    import torch
    assert {record.name: record.state for record in torchshims.status()}["pad-length"] == "failed"
    """)
    assert "ShimWarning: torchshims could not apply" in done.stderr

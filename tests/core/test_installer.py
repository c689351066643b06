"""Order of import and install, each in a fresh interpreter."""

import pytest

from tests.support import python

START = """
import sys, torchshims
def state():
    return {record.name: record.state for record in torchshims.status()}["pad-length"]
def hooked():
    import torch
    return hasattr(torch._C.ScriptModule._create_method_from_trace, "__wrapped__")
"""


def scenario(code, *options, **variables):
    return python(START + code, *options, **variables)


def test_install_waits_for_torch_lightly_and_silently():
    done = scenario("""
finders = list(sys.meta_path)
assert state() == "off" and sys.meta_path == finders
import torchshims.auto
torchshims.install(skip=["bool-trace"])
assert state() == "waiting"
assert not {"torch", "wrapt", "packaging"} & set(sys.modules)
import importlib.util
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
assert hooked() and state() == "applied"
assert "wrapt" not in type(sys.modules["torch"].__loader__).__module__
""")
    assert done.stdout == done.stderr == ""


@pytest.mark.parametrize("looked_up", [False, True])
def test_uninstall_cancels_a_waiting_install(looked_up):
    scenario(f"""
import importlib.util
torchshims.install()
if {looked_up}: importlib.util.find_spec("torch")
torchshims.uninstall()
assert not hooked() and state() == "off"
torchshims.install()
assert hooked()
""")


def test_disable_set_between_install_and_import():
    scenario("""
import os
torchshims.install()
os.environ["TORCHSHIMS_DISABLE"] = "1"
assert state() == "disabled" and not hooked()
""")


def test_without_torch_it_is_harmless():
    done = scenario(
        """
import os, wrapt
sys.path[:] = [folder for folder in sys.path if not os.path.isdir(os.path.join(folder, "torch"))]
torchshims.install()
try:
    import torch
except ModuleNotFoundError as error:
    print(error, state())
"""
    )
    assert (done.stdout, done.stderr) == ("No module named 'torch' waiting\n", "")


def test_a_failure_does_not_break_import_torch_under_warnings_as_errors():
    done = scenario("""
import warnings
from torchshims.shims.table import SHIMS
SHIMS["pad-length"] = SHIMS["pad-length"]._replace(apply=lambda patches: 1 / 0)
warnings.simplefilter("error", torchshims.ShimWarning)
torchshims.install()
import torch
assert state() == "failed"
""")
    assert done.stderr.count("could not apply pad-length") == 1


def test_threads_that_install_and_import_at_once():
    scenario("""
from concurrent.futures import ThreadPoolExecutor
torchshims.install()
jobs = [lambda: __import__("torch"), lambda: __import__("wrapt")] + [torchshims.install, torchshims.status] * 4
with ThreadPoolExecutor(len(jobs)) as pool:
    [future.result() for future in [pool.submit(job) for job in jobs]]
assert hooked()
torchshims.uninstall()
assert not hooked()
""")


def test_no_deadlock_with_a_thread_that_is_importing_wrapt():
    scenario("""
import faulthandler, importlib.machinery, threading, time
faulthandler.dump_traceback_later(100, exit=True)
inside, stock = threading.Event(), importlib.machinery.SourceFileLoader.exec_module
def slowly(loader, module):
    if module.__name__ == "wrapt":
        inside.set()
        time.sleep(0.5)
    stock(loader, module)
importlib.machinery.SourceFileLoader.exec_module = slowly
torchshims.install()
threading.Thread(target=lambda: __import__("wrapt")).start()
inside.wait()
assert hooked()
""")

import pytest
import torch

from tests.differential import cases


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    cases.forget()


@pytest.fixture(autouse=True)
def no_fuser():
    """The fuser is slow to compile, and has faults of its own that any change to a graph can set off."""
    fuses = getattr(torch._C, "_jit_can_fuse_on_cpu", bool)()  # old releases cannot say, and do not
    torch._C._jit_override_can_fuse_on_cpu(False)
    yield
    torch._C._jit_override_can_fuse_on_cpu(fuses)

import pytest

from torchshims.core.shim import Shim


@pytest.mark.parametrize(
    "version, covered",
    [
        ("1.7.1", False),
        ("1.8.0.dev20201201", True),
        ("1.8.0a0+git1234", True),
        ("1.11.0a0+b6df043.nv22.01", True),
        ("1.11.0+cu102", True),
        ("1.12.0a0+git1234", False),
        ("1.11.0.nv23.05", True),
        ("1.11-vendor_build", True),
        ("1.12.0.nv23.05", False),
        ("1.12.0", False),
        ("2.13.0+cpu", False),
    ],
)
def test_a_build_counts_as_its_release(version, covered):
    assert Shim("", "", None, None, "1.8", "1.12").covers(version) is covered

"""The package as users get it, with the dependencies that it asks for."""

from tests.support import python


def test_torchs_files_can_be_read_after_a_waiting_install():
    """wrapt 1.14 leaves its own loader on torch. tox.ini has a release with the oldest wrapt that we accept."""
    python("""
        import pkgutil, torchshims
        torchshims.install()
        import torch
        assert b"__version__" in pkgutil.get_data("torch", "version.py")
        assert "applied" in {record.state for record in torchshims.status()}
    """)

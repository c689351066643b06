"""`torchshims run` puts this folder on PYTHONPATH. Any Python may start with it, even 2.7."""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # the one that this file hides
    except ImportError as error:
        if str(error).replace("'", "") != "No module named sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        if sys.version_info >= (3, 7):  # noqa: UP036
            try:
                __import__("torchshims.auto")
            except ImportError:
                pass  # this Python has no torchshims


_start()

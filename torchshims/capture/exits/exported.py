"""The ways out of an export. torch refuses most of them, and takes the rest by fixing a size."""

from __future__ import annotations

from torchshims.capture import exporting
from torchshims.capture.exits.ways import Exit, Way, Ways
from torchshims.core.aliases import Owner, Passed


class _Exported(Ways):
    def owner(self, way: Way) -> Owner:
        import torch
        from torch._subclasses import FakeTensor

        return torch.SymInt if way in (Way.INT, Way.INDEX) else torch.Tensor if way is Way.LEN else FakeTensor

    def exit_of(self, way: Way, subject: Passed) -> Exit | None:
        import torch

        if way is Way.LEN and not (subject.dim() and isinstance(subject.shape[0], torch.SymInt)):
            return None
        return Exit(way, None)


EXPORTED = _Exported(exporting.EXPORTER)

"""The ways out of an export. torch refuses most of them, and takes the rest by freezing a size."""

from __future__ import annotations

import torch

from torchshims.capture import exporting
from torchshims.capture.exits.ways import Exit, Way, Ways
from torchshims.core import places
from torchshims.core.aliases import Owner, Tensor
from torchshims.core.places import Place


class Assignments:
    def __init__(self) -> None:
        self.are_lost = False  # whether `x.data = y` gave a tensor other memory, which the graph does not record
        self.lines: list[Place] = []  # where it did so to a tensor that the model has computed


class _Exported(Ways):
    def owners(self, way: Way) -> list[Owner]:
        from torch._subclasses import FakeTensor

        # A tensor that the model holds as a plain attribute stays a real one.
        if way in (Way.LEN, Way.DATA):
            return [torch.Tensor]
        return [FakeTensor, torch.SymInt] if way in (Way.INT, Way.INDEX) else [FakeTensor]

    def assigning(self, tensor: Tensor, data: Tensor) -> None:
        if tensor.untyped_storage()._cdata != data.untyped_storage()._cdata:
            exporting.run().state(Assignments).are_lost = True
            frame = places.users_frame()
            if frame and type(tensor).__name__ == "FakeTensor" and not isinstance(tensor, torch.nn.Parameter):
                exporting.run().state(Assignments).lines.append((frame.f_code.co_filename, frame.f_lineno))

    def exit_of(self, way: Way, subject: Tensor) -> Exit | None:
        if way is Way.LEN and not (subject.dim() and isinstance(subject.shape[0], torch.SymInt)):
            return None
        return Exit(way, None)


EXPORTED = _Exported(exporting.EXPORTER)

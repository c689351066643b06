import io

import pytest
import torch
from torch import nn

import torchshims
from tests.shims.calls.support import by_default_onnx, by_export, follows, r
from tests.support import install, repairs, same, where_applied

pytestmark = where_applied("export-varargs")


class Starred(nn.Module):
    def forward(self, x, *rest):
        return x.reshape(-1, 4) * rest[0]["y"].reshape(-1, 4) if x.size(0) > rest[1].size(0) else x


def arguments(count):
    return r(count * 4), {"y": r(count * 4)}, r(count)


@pytest.mark.parametrize("route, error", [(by_export, NameError), (by_default_onnx, RuntimeError)])
def test_it_takes_other_sizes(route, error):
    repairs("export-varargs", lambda: follows(route, Starred(), arguments), error, match="name 'L' is not defined")


def test_a_saved_program_runs_and_checks_its_input_without_the_shim():
    auto, file = {0: torch.export.Dim.AUTO}, io.BytesIO()
    install("export-varargs", guards=False)
    program = torch.export.export(Starred(), arguments(2), dynamic_shapes=(auto, ({"y": auto}, auto)))
    torch.export.save(program.run_decompositions(), file)
    torchshims.uninstall()
    loaded, given = torch.export.load(io.BytesIO(file.getvalue())).module(), arguments(3)
    same(loaded(*given), Starred()(*given))
    with pytest.raises(AssertionError, match="Guard failed.*rest_1"):
        loaded(*given[:2], r(20))

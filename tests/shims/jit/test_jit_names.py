import io

import torch
from torch import nn

from tests.support import extra, python, repairs, same, where_applied

pytestmark = where_applied("jit-names")


def test_script_freeze_save_and_load():
    def case():
        model, file, x = nn.Linear(3, 2).eval(), io.BytesIO(), torch.randn(4, 3)
        torch.jit.save(torch.jit.freeze(torch.jit.script(model)), file)
        same(torch.jit.load(io.BytesIO(file.getvalue()))(x), model(x))

    repairs("jit-names", case, AttributeError)


def test_a_star_import_has_all_twelve():
    def case():
        scope = {}
        exec("from torch.jit import *", scope)
        names = "script script_method interface trace trace_module save load freeze optimize_for_inference fork wait"
        assert {*names.split(), "set_fusion_strategy"} <= set(scope)

    repairs("jit-names", case)


def test_a_published_library_imports():
    extra("torch_geometric", "2.16.0")
    python("""
        import subprocess, sys, torchshims.auto, torch_geometric
        stock = subprocess.run([sys.executable, "-c", "import torch_geometric"], capture_output=True, text=True)
        assert "module 'torch.jit' has no attribute" in stock.stderr, stock.stderr
    """)

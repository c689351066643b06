"""Language models as transformers makes them, with the cache at its default."""

import sys

import pytest
import torch

import torchshims
from tests.support import ROOT, extra, install, run
from tests.verifier.support import ROUTES
from torchshims.capture import onnx_runtime


def tiny(family):
    extra("transformers", "2.13.0")
    import transformers

    sizes = dict(vocab_size=60, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=24)
    # With small weights, a model would generate one token for ever, whatever its cache held.
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.5, tie_word_embeddings=False, bos_token_id=1, eos_token_id=2, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("via", ROUTES)
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_verify_saves_it(family, via, tmp_path):
    model, file = tiny(family), tmp_path / "model"
    install()
    mask = torch.tensor([[1] * 5, [1, 1, 1, 0, 0]])
    report = torchshims.verify(model, torch.randint(60, (2, 5)), kwargs={"attention_mask": mask}, via=via, save=file)
    assert report.ok and file.exists(), str(report)
    assert report.dynamic == {"input_ids": [0, 1], "attention_mask": [0, 1]}
    if "onnx" in via:
        session = onnx_runtime.start(str(file))
        axes, logits = [["input_ids_0", "input_ids_1"]] * 2, session.get_outputs()[0]
        assert [each.shape for each in session.get_inputs()] == axes
        assert (logits.name, logits.shape) == ("logits", [*axes[0], 60])
        assert session.get_outputs()[-1].name.endswith("layers_1_values")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_example_generates_eagers_tokens(family, tmp_path):
    torch.manual_seed(2)  # With some weights a model repeats one token, which would not test its cache.
    tiny(family).save_pretrained(tmp_path)
    done = run(sys.executable, ROOT / "examples" / "language_model.py", tmp_path, HF_HUB_OFFLINE="1")
    assert done.returncode == 0 and done.stdout.endswith("20 of 20 tokens are equal\n"), done.stdout + done.stderr
    assert len(set(done.stdout.splitlines()[-2].split())) > 5

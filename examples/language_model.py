"""Exports a language model as it is loaded, with its cache, and generates from the files one token at a time.

    python examples/language_model.py [HUB_NAME_OR_FOLDER]

Needs torch 2.8 or later, and `pip install transformers onnx onnxscript onnxruntime`.
"""

import argparse
import inspect
import json
import subprocess
import sys
import tempfile
import warnings

PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is", for GPT-2's tokenizer
TOKENS = 20


def export(source, folder):
    """Writes one file for the prompt and one for each later step, and returns the prompt and eager's tokens."""
    import torch
    import transformers

    import torchshims

    model = transformers.AutoModelForCausalLM.from_pretrained(source).eval()
    prompt = [token % model.config.vocab_size for token in PROMPT]
    # transformers has renamed this parameter.
    keyword = next(name for name in ("cache", "past_key_values") if name in inspect.signature(model.forward).parameters)
    ids = torch.tensor([prompt])
    with torch.no_grad():
        cache = model(ids)[keyword]

    torchshims.install()
    dynamic = torch.export.Dim.DYNAMIC
    options = {"dynamo": True, "verbose": False}
    torch.onnx.export(model, (ids,), f"{folder}/prompt.onnx", dynamic_shapes={"input_ids": {1: dynamic}}, **options)
    shapes = {"input_ids": None, keyword: {2: dynamic}}  # That axis of each tensor in the cache.
    torch.onnx.export(
        model, (ids[:, :1],), f"{folder}/step.onnx", kwargs={keyword: cache}, dynamic_shapes=shapes, **options
    )

    with torch.no_grad():
        for _ in range(TOKENS):
            ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    return prompt, ids[0, len(prompt) :].tolist()


def generate(folder, prompt):
    """All that a deployment needs. Each of the cache's outputs is the next step's input of the same name."""
    import numpy as np
    import onnxruntime

    session, step = (
        onnxruntime.InferenceSession(f"{folder}/{name}.onnx", providers=["CPUExecutionProvider"])
        for name in ("prompt", "step")
    )
    tokens, new, cache = [], prompt, {}
    for _ in range(TOKENS):
        logits, *tensors = session.run(None, {"input_ids": np.array([new], np.int64), **cache})
        cache = {each.name.removesuffix("_out"): tensor for each, tensor in zip(session.get_outputs()[1:], tensors)}
        new, session = [int(logits[0, -1].argmax())], step
        tokens += new
    assert "torch" not in sys.modules and "torchshims" not in sys.modules
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--prompt", type=json.loads, help="generate from these ids, with a folder of ONNX files")
    options = parser.parse_args()
    if options.prompt:
        print(json.dumps(generate(options.source, options.prompt)))
        return 0
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        prompt, eager = export(options.source, folder)
        # Another process, which imports neither torch nor torchshims.
        command = [sys.executable, __file__, folder, "--prompt", json.dumps(prompt)]
        tokens = json.loads(subprocess.check_output(command))
    print(f"eager:       {eager}\nonnxruntime: {tokens}")
    print(f"{sum(a == b for a, b in zip(tokens, eager))} of {TOKENS} tokens are equal")
    return int(tokens != eager)


if __name__ == "__main__":
    sys.exit(main())

"""The nearest peer: the patches that onnx-diagnostic puts around `torch.export`."""

import sys

from models import errors, processes

NAME = "onnx-diagnostic"


def patches(folder, package):
    """Its defaults and, as its docs ask, the patches that it has for this model's package.

    It imports transformers whatever the model, and gets it from `folder`. Call this in the process of one cell, so that
    no other mode sees it.
    """
    sys.path.append(str(folder))
    from onnx_diagnostic.torch_export_patches import torch_export_patches

    return torch_export_patches(patch_transformers=package == "transformers", patch_diffusers=package == "diffusers")


def obstacle(folder):
    """Why the patches cannot be applied here, or None."""

    def attempt():
        try:
            with patches(folder, "transformers"):
                return None
        except Exception as error:
            return f"{type(error).__name__}: {errors.describe(error)}"

    try:
        return processes.isolated(attempt, 600)
    except processes.Ended as error:
        return str(error)

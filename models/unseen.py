"""Models that were picked before they were first run, and that no shim was written for. The pins are current.txt's.

Once a repair makes one of them right, all move to current.py and others are picked. To move only that one would leave
the easy ones here.
"""

import functools

import torch
from torch import randn

from models import catalog
from models.current import TINY, cached, text, timm, transformer
from models.inputs import Call, each, first, ids, mask, pictures, sequences
from models.stubs import load

published = functools.partial(catalog.published, group="current", unseen=True)
SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 24)]
}


@published("transformers", "GPTNeoXForCausalLM, one step with its cache")
def neox_cached():
    return cached(transformer("GPTNeoXForCausalLM", "GPTNeoX", vocab_size=60, **TINY))


@published("transformers", "BartForConditionalGeneration")
def bart():
    model = Call(
        transformer("BartForConditionalGeneration", "Bart", vocab_size=60, d_model=16, **SIDES),
        lambda m, x, keep, y: m(input_ids=x, attention_mask=keep, decoder_input_ids=y, use_cache=False)[0],
    )
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n), ids(b, n // 2 + 1)), 11, 7, 23)


@published("transformers", "LongformerModel")
def longformer():
    return text(transformer("LongformerModel", "Longformer", vocab_size=60, attention_window=4, **TINY), (11, 8, 23))


@published("transformers", "Wav2Vec2ConformerModel")
def wav2vec2_conformer():
    front = dict(conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3), conv_depthwise_kernel_size=3)
    places = dict(num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, max_source_positions=100)
    model = transformer("Wav2Vec2ConformerModel", "Wav2Vec2Conformer", **front, **places, **TINY)
    return sequences(first(model), randn, 200, 157, 411)


@published("transformers", "BeitModel")
def beit():
    model = transformer("BeitModel", "Beit", image_size=32, patch_size=8, use_relative_position_bias=True, **TINY)
    return pictures(Call(model, lambda m, x: m(x, interpolate_pos_encoding=True)[0]), (40, 48), (32, 32), (64, 24))


@published("transformers", "DeformableDetrForObjectDetection")
def deformable_detr():
    resnet = dict(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", out_indices=[1, 2])
    config = dict(backbone_config=load("transformers").ResNetConfig(**resnet), d_model=32, num_feature_levels=2)
    config.update(num_queries=5, num_labels=3, disable_custom_kernels=True, tie_word_embeddings=False, **SIDES)
    model = transformer("DeformableDetrForObjectDetection", "DeformableDetr", **config)
    return pictures(Call(model, lambda m, x: m(x)[:2]), (40, 48), (37, 32), (64, 24))


@published("timm", "FocalNet")
def focalnet():
    sizes = dict(embed_dim=8, depths=(1, 1), focal_levels=(2, 2), focal_windows=(3, 3), num_classes=5)
    return pictures(timm().FocalNet(**sizes), (32, 48), (36, 42), (64, 40))


@published("timm", "Twins")
def twins():
    sizes = dict(embed_dims=(8, 16), num_heads=(1, 2), mlp_ratios=(2, 2), depths=(2, 2), sr_ratios=(2, 1), wss=(3, 3))
    return pictures(timm().Twins(num_classes=5, **sizes), (32, 48), (40, 56), (64, 24))


@published("monai", "AttentionUnet")
def attention_unet():
    model = load("monai.networks.nets.attentionunet", stubbed="torchvision").AttentionUnet(2, 3, 2, (4, 8, 8), (2, 2))
    return pictures(model, (16, 24), (12, 8), (32, 20))


@published("asteroid", "DPRNNTasNet, as a speech enhancer")
def dprnn():
    unused = "soundfile librosa pandas huggingface_hub torchaudio asteroid.utils.hub_utils"
    module = load("asteroid.models.dprnn_tasnet", stubbed=unused, bare="asteroid asteroid.models asteroid.dsp")
    model = module.DPRNNTasNet(1, bn_chan=8, hid_size=8, chunk_size=10, n_repeats=1, n_filters=8)
    return sequences(model, randn, 200, 157, 411)


@published("torch-geometric", "GraphSAGE")
def sage():
    model = load("torch_geometric.nn", stubbed="xxhash aiohttp pyparsing").GraphSAGE(8, 8, 2)
    return each(model, lambda n, edges: (randn(n, 8), torch.randint(n, (2, edges))), (10, 24), (13, 31), (7, 12))

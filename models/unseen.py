"""Models that were picked before they were first run, and that no shim was written for. The pins are current.txt's.

Once a repair makes one of them right, all move to later.py and others are picked. To move only that one would leave
the easy ones here.
"""

import functools

from torch import randn

from models import catalog
from models.current import cached, text, timm, transformer
from models.inputs import Call, first, ids, mask, pictures, sequences
from models.later import SIDES, TINY
from models.stubs import load

published = functools.partial(catalog.published, group="current", unseen=True)


@published("transformers", "BloomForCausalLM, one step with its cache")
def bloom_cached():
    return cached(transformer("BloomForCausalLM", "Bloom", vocab_size=60, hidden_size=16, n_layer=1, n_head=2))


@published("transformers", "M2M100ForConditionalGeneration")
def m2m100():
    model = Call(
        transformer("M2M100ForConditionalGeneration", "M2M100", vocab_size=60, d_model=16, scale_embedding=1, **SIDES),
        lambda m, x, keep, y: m(input_ids=x, attention_mask=keep, decoder_input_ids=y, use_cache=False)[0],
    )
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n), ids(b, n // 2 + 1)), 11, 7, 23)


@published("transformers", "FunnelModel")
def funnel():
    sizes = dict(vocab_size=60, block_sizes=[1, 1], num_decoder_layers=1, d_model=16, n_head=2, d_head=8, d_inner=24)
    return text(transformer("FunnelModel", "Funnel", **sizes), (11, 8, 23))


@published("transformers", "Data2VecAudioModel")
def data2vec_audio():
    front = dict(conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3))
    places = dict(num_conv_pos_embeddings=2, num_conv_pos_embedding_groups=2, conv_pos_kernel_size=4)
    model = transformer("Data2VecAudioModel", "Data2VecAudio", **front, **places, **TINY)
    return sequences(first(model), randn, 200, 157, 411)


@published("transformers", "ConditionalDetrForObjectDetection")
def conditional_detr():
    resnet = dict(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", out_indices=[2])
    config = dict(backbone_config=load("transformers").ResNetConfig(**resnet), d_model=16, num_queries=5, num_labels=3)
    model = transformer("ConditionalDetrForObjectDetection", "ConditionalDetr", **config, **SIDES)
    return pictures(Call(model, lambda m, x: m(x)[:2]), (40, 48), (37, 32), (64, 24))


@published("transformers", "GLPNForDepthEstimation")
def glpn():
    sizes = dict(depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], num_attention_heads=[1, 2], mlp_ratios=[2, 2])
    sizes.update(num_encoder_blocks=2, patch_sizes=[7, 3], strides=[4, 2], decoder_hidden_size=8)
    return pictures(first(transformer("GLPNForDepthEstimation", "GLPN", **sizes)), (32, 48), (24, 16), (64, 40))


@published("timm", "DaViT")
def davit():
    model = timm().DaVit(depths=(1, 1), embed_dims=(8, 16), num_heads=(1, 2), window_size=3, num_classes=5)
    return pictures(model, (32, 48), (36, 42), (64, 40))


@published("timm", "EdgeNeXt")
def edgenext():
    return pictures(
        timm().EdgeNeXt(num_classes=5, dims=(8, 16, 16, 16), depths=(1,) * 4), (64, 96), (72, 84), (128, 64)
    )


@published("monai", "BasicUNet")
def basic_unet():
    model = load("monai.networks.nets.basic_unet", stubbed="torchvision").BasicUNet(2, 3, 2, features=(4,) * 6)
    return pictures(model, (32, 48), (37, 34), (64, 41))


@published("asteroid", "DPTNet, as a speech enhancer")
def dptnet():
    unused = "soundfile librosa pandas huggingface_hub torchaudio asteroid.utils.hub_utils"
    module = load("asteroid.models.dptnet", stubbed=unused, bare="asteroid asteroid.models asteroid.dsp")
    model = module.DPTNet(1, n_heads=2, ff_hid=8, chunk_size=10, n_repeats=1, n_filters=8)
    return sequences(model, randn, 200, 157, 411)

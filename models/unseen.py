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


@published("transformers", "FalconForCausalLM, one step with its cache")
def falcon_cached():
    sizes = dict(vocab_size=60, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    return cached(transformer("FalconForCausalLM", "Falcon", multi_query=False, **sizes))


@published("transformers", "MarianMTModel")
def marian():
    tokens = dict(vocab_size=60, pad_token_id=0, decoder_start_token_id=0)
    model = Call(
        transformer("MarianMTModel", "Marian", d_model=16, **tokens, **SIDES),
        lambda m, x, keep, y: m(input_ids=x, attention_mask=keep, decoder_input_ids=y, use_cache=False)[0],
    )
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n), ids(b, n // 2 + 1)), 11, 7, 23)


@published("transformers", "MPNetModel")
def mpnet():
    return text(transformer("MPNetModel", "MPNet", vocab_size=60, **TINY))


@published("transformers", "ConvBertModel")
def convbert():
    return text(transformer("ConvBertModel", "ConvBert", vocab_size=60, embedding_size=16, conv_kernel_size=3, **TINY))


@published("transformers", "SEWModel")
def sew():
    front = dict(conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3))
    places = dict(num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2)
    return sequences(first(transformer("SEWModel", "SEW", **front, **places, **TINY)), randn, 200, 157, 411)


@published("transformers", "OwlViTForObjectDetection")
def owlvit():
    towers = dict(text_config=dict(vocab_size=60, **TINY), vision_config=dict(image_size=32, patch_size=8, **TINY))
    model = Call(
        transformer("OwlViTForObjectDetection", "OwlViT", projection_dim=16, **towers),
        lambda m, x, words: m(words, x, interpolate_pos_encoding=True)[:2],
    )
    return sequences(model, lambda b, size: (randn(b, 3, *size), ids(b, 4)), (40, 48), (32, 32), (64, 24))


@published("timm", "CrossViT")
def crossvit():
    sizes = dict(img_size=32, patch_size=(4, 8), embed_dim=(8, 16), depth=((1, 1, 0),), num_heads=(2, 2))
    return pictures(timm().CrossVit(num_classes=5, **sizes), (40, 48), (32, 32), (64, 24))


@published("timm", "XCiT")
def xcit():
    model = timm().Xcit(patch_size=8, num_classes=5, embed_dim=16, depth=1, num_heads=2, cls_attn_layers=1)
    return pictures(model, (32, 48), (36, 42), (64, 40))


@published("monai", "DynUNet")
def dynunet():
    module = load("monai.networks.nets.dynunet", stubbed="torchvision")
    model = module.DynUNet(2, 3, 2, (3, 3, 3), (1, 2, 2), (2, 2), filters=(4, 8, 8))
    return pictures(model, (16, 24), (12, 8), (32, 20))


@published("asteroid", "SuDORMRFImprovedNet, as a speech enhancer")
def sudormrf():
    unused = "soundfile librosa pandas huggingface_hub torchaudio asteroid.utils.hub_utils"
    module = load("asteroid.models.sudormrf", stubbed=unused, bare="asteroid asteroid.models asteroid.dsp")
    model = module.SuDORMRFImprovedNet(1, bn_chan=8, num_blocks=1, upsampling_depth=2, n_filters=8)
    return sequences(model, randn, 200, 157, 411)

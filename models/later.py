"""More known models, with the pins of current.txt. Each batch of unseen ones comes here when it has led to a repair."""

import functools

import torch
from torch import randn

from models import catalog
from models.current import cached, text, timm, transformer
from models.inputs import Call, calibrated, each, first, ids, mask, pictures, sequences
from models.stubs import load

published = functools.partial(catalog.published, group="current")
TINY = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24)
SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 24)]
}


@published("transformers", "PhiForCausalLM, one step with its cache")
def phi_cached():
    return cached(transformer("PhiForCausalLM", "Phi", vocab_size=60, **TINY))


@published("transformers", "T5ForConditionalGeneration")
def t5():
    sizes = dict(vocab_size=60, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    model = Call(
        transformer("T5ForConditionalGeneration", "T5", **sizes),
        lambda m, x, keep, y: m(input_ids=x, attention_mask=keep, decoder_input_ids=y, use_cache=False)[0],
    )
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n), ids(b, n // 2 + 1)), 11, 7, 23)


@published("transformers", "DebertaV2Model")
def deberta():
    relative = dict(relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"])
    return text(transformer("DebertaV2Model", "DebertaV2", vocab_size=60, **relative, **TINY))


@published("transformers", "WavLMModel")
def wavlm():
    front = dict(conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3))
    places = dict(num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2, num_buckets=8, max_bucket_distance=20)
    return sequences(first(transformer("WavLMModel", "WavLM", **front, **places, **TINY)), randn, 200, 157, 411)


@published("transformers", "YolosForObjectDetection")
def yolos():
    sizes = dict(image_size=[32, 48], patch_size=8, num_detection_tokens=5, num_labels=3)
    model = transformer("YolosForObjectDetection", "Yolos", **sizes, **dict(TINY, num_hidden_layers=2))
    return pictures(Call(model, lambda m, x: m(x)[:2]), (40, 48), (32, 32), (64, 24))


@published("transformers", "DetrForObjectDetection")
def detr():
    resnet = dict(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", out_indices=[2])
    config = dict(backbone_config=load("transformers").ResNetConfig(**resnet), d_model=16, num_queries=5, num_labels=3)
    for side in "encoder", "decoder":
        config.update({f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24})
    model = transformer("DetrForObjectDetection", "Detr", **config)
    return pictures(Call(model, lambda m, x: m(x)[:2]), (40, 48), (37, 32), (64, 24))


@published("timm", "PyramidVisionTransformerV2")
def pvt():
    sizes = dict(depths=(1, 1), embed_dims=(8, 16), num_heads=(1, 2), sr_ratios=(2, 1), mlp_ratios=(2, 2))
    return pictures(timm().PyramidVisionTransformerV2(num_classes=5, **sizes), (32, 48), (36, 42), (64, 40))


@published("monai", "SegResNet")
def segresnet():
    module = load("monai.networks.nets.segresnet", stubbed="torchvision")
    model = module.SegResNet(3, 8, 1, 2, blocks_down=(1, 1), blocks_up=(1,))
    return pictures(model, (8, 12, 10), (6, 8, 4), (10, 14, 12), channels=1)


@published("diffusers", "AutoencoderKL")
def autoencoder():
    blocks = dict(down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2)
    model = load("diffusers").AutoencoderKL(block_out_channels=(8, 8), norm_num_groups=2, **blocks)
    return pictures(first(model), (8, 12), (10, 6), (16, 14))


@published("asteroid", "DCUNet, a speech enhancer")
def dcunet():
    unused = "soundfile librosa pandas huggingface_hub torchaudio asteroid.utils.hub_utils"
    module = load("asteroid.models.dcunet", stubbed=unused, bare="asteroid asteroid.models asteroid.dsp")
    model = module.DCUNet("mini", stft_n_filters=64, stft_kernel_size=64, stft_stride=16, fix_length_mode="pad")
    return sequences(calibrated(model, randn(4, 400)), randn, 400, 317, 811)


@published("torch-geometric", "GAT")
def gat():
    model = load("torch_geometric.nn", stubbed="xxhash aiohttp pyparsing").GAT(8, 8, 2, heads=2)
    return each(model, lambda n, edges: (randn(n, 8), torch.randint(n, (2, edges))), (10, 24), (13, 31), (7, 12))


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

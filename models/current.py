"""Current models, pinned in requirements/current.txt."""

import torch
from torch import randn

from models.catalog import published
from models.inputs import Call, each, first, ids, mask, pictures, sequences, spread
from models.stubs import load


def transformer(name, family, **config):
    package = load("transformers")
    return getattr(package, name)(getattr(package, family + "Config")(**config))


def text(model, steps=(11, 7, 23), **options):
    model = Call(model, lambda m, x, keep: m(input_ids=x, attention_mask=keep, **options)[0])
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n)), *steps)


def cached(model):
    """One step of a language model with one layer. The cache goes in and out as tensors."""

    def step(model, tokens, keep, keys, values):
        cache = load("transformers").DynamicCache()
        cache.update(keys, values, 0)
        found = model(input_ids=tokens, attention_mask=keep, past_key_values=cache)
        return found.logits, found.past_key_values.layers[0].keys, found.past_key_values.layers[0].values

    def inputs(batch, past):
        return ids(batch, 1), torch.ones(batch, past + 1).long(), randn(batch, 2, past, 8), randn(batch, 2, past, 8)

    return sequences(Call(model, step), inputs, 6, 4, 13)


def timm():
    return load("timm", stubbed="torchvision").models


def speechbrain(name):
    parts = " ".join("speechbrain." + part for part in "utils nnet lobes lobes.models dataio processing".split())
    unused = "torchaudio soundfile sentencepiece pandas speechbrain.utils.torch_audio_backend"
    return load("speechbrain." + name, stubbed=unused, bare="speechbrain " + parts)


def relative_lengths(batch, steps):
    return randn(batch, steps, 12), spread(batch, steps) / steps


@published("transformers", "LlamaForCausalLM")
def llama():
    sizes = dict(vocab_size=60, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24)
    return text(transformer("LlamaForCausalLM", "Llama", **sizes), use_cache=False)


@published("transformers", "GPT2LMHeadModel")
def gpt2():
    sizes = dict(vocab_size=60, n_positions=32, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return text(transformer("GPT2LMHeadModel", "GPT2", initializer_range=0.3, **sizes), use_cache=False)


@published("transformers", "MambaModel")
def mamba():
    model = transformer("MambaModel", "Mamba", vocab_size=60, hidden_size=16, num_hidden_layers=1, state_size=4)
    return text(model, (6, 4, 9), use_cache=False)


@published("transformers", "VitsModel")
def vits():
    config = dict(vocab_size=60, hidden_size=16, num_hidden_layers=1, ffn_dim=16, flow_size=8, spectrogram_bins=8)
    config.update(upsample_initial_channel=16, upsample_rates=[2], upsample_kernel_sizes=[4])
    config.update(resblock_kernel_sizes=[3], resblock_dilation_sizes=[[1]], depth_separable_num_layers=1)
    config.update(prior_encoder_num_flows=1, prior_encoder_num_wavenet_layers=1)
    config.update(posterior_encoder_num_wavenet_layers=1, duration_predictor_num_flows=2)
    return text(transformer("VitsModel", "Vits", noise_scale=0.0, noise_scale_duration=0.0, **config))


@published("transformers", "EncodecEncoder")
def encodec():
    sizes = dict(hidden_size=8, num_filters=4, upsampling_ratios=[4, 2], num_lstm_layers=1, codebook_size=16)
    model = transformer("EncodecModel", "Encodec", target_bandwidths=[24.0], **sizes)
    return sequences(model.encoder, lambda b, n: randn(b, 1, n), 48, 37, 81)


@published("transformers", "SwinModel")
def swin():
    sizes = dict(image_size=32, patch_size=2, embed_dim=8, depths=[2], num_heads=[2], window_size=4)
    return pictures(first(transformer("SwinModel", "Swin", **sizes)), (32, 48), (36, 42), (64, 40))


@published("transformers", "SegformerModel")
def segformer():
    config = dict(num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[8, 16], patch_sizes=[7, 3])
    config.update(strides=[4, 2], num_attention_heads=[1, 2], mlp_ratios=[2, 2])
    return pictures(first(transformer("SegformerModel", "Segformer", **config)), (32, 48), (36, 42), (64, 40))


@published("timm", "VisionTransformer")
def timm_vit():
    sizes = dict(img_size=32, patch_size=8, embed_dim=16, depth=1, num_heads=2, num_classes=5)
    return pictures(timm().VisionTransformer(dynamic_img_size=True, **sizes), (40, 48), (32, 32), (64, 24))


@published("timm", "ConvNeXt")
def convnext():
    model = timm().ConvNeXt(num_classes=5, depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), ls_init_value=1.0)
    return pictures(model, (64, 96), (70, 81), (128, 64))


@published("monai", "SwinUNETR's BasicLayer")
def monai_swin():
    module = load("monai.networks.nets.swin_unetr", stubbed="torchvision")
    model = module.BasicLayer(dim=8, depth=2, num_heads=2, window_size=(4, 4), drop_path=[0.0, 0.0])
    return pictures(model, (12, 16), (10, 13), (20, 8), channels=8)


@published("diffusers", "UNet2DModel")
def diffusers_unet():
    blocks = dict(down_block_types=("DownBlock2D",) * 2, up_block_types=("UpBlock2D",) * 2, mid_block_type=None)
    model = load("diffusers").UNet2DModel(block_out_channels=(8, 8), layers_per_block=1, norm_num_groups=2, **blocks)
    return sequences(first(model), lambda b, size: (randn(b, 3, *size), ids(b)), (8, 12), (10, 6), (16, 14))


@published("openai-whisper", "TextDecoder")
def whisper_decoder():
    module = load("whisper.model", stubbed="whisper.transcribe whisper.decoding", bare="whisper")
    model = module.TextDecoder(60, 32, 16, 2, 1)
    torch.nn.init.normal_(model.positional_embedding)  # it starts as torch.empty
    return sequences(model, lambda b, n: (ids(b, n), randn(b, 9, 16)), 11, 7, 23)


@published("speechbrain", "ECAPA_TDNN")
def ecapa():
    sizes = dict(lin_neurons=8, channels=[8, 8, 8], kernel_sizes=[5, 3, 1], dilations=[1, 2, 1], groups=[1, 1, 1])
    sizes.update(attention_channels=4, res2net_scale=2, se_channels=4)
    return sequences(speechbrain("lobes.models.ECAPA_TDNN").ECAPA_TDNN(12, **sizes), relative_lengths, 20, 15, 33)


@published("speechbrain", "LSTM")
def speechbrain_lstm():
    model = speechbrain("nnet.RNN").LSTM(8, input_size=12, bidirectional=True)
    return sequences(Call(model, lambda m, x, n: m(x, None, n)[0]), relative_lengths, 6, 4, 8)


@published("espnet", "ConformerEncoder")
def espnet_conformer():
    module = load("espnet2.asr.encoder.conformer_encoder", stubbed="librosa torch_complex torchaudio soundfile")
    model = module.ConformerEncoder(12, 16, 2, 16, 1, rel_pos_type="latest", cnn_module_kernel=3, max_pos_emb_len=100)
    return sequences(Call(model, lambda m, x, n: m(x, n)[:2]), lambda b, n: (randn(b, n, 12), spread(b, n)), 40, 31, 63)


@published("kokoro", "TextEncoder")
def kokoro():
    model = load("kokoro.modules", stubbed="attr", bare="kokoro").TextEncoder(8, 3, 1, 60)
    return sequences(model, lambda b, n: (ids(b, n), spread(b, n), mask(b, n) == 0), 6, 4, 9)


@published("demucs", "Demucs")
def demucs():
    model = load("demucs.demucs").Demucs(["a", "b"], channels=4, depth=2, dconv_mode=0)
    return sequences(model, lambda b, n: randn(b, 2, n), 200, 157, 411)


@published("asteroid", "ConvTasNet")
def tasnet():
    unused = "soundfile librosa pandas huggingface_hub torchaudio asteroid.utils.hub_utils"
    module = load("asteroid.models.conv_tasnet", stubbed=unused, bare="asteroid asteroid.models asteroid.dsp")
    model = module.ConvTasNet(2, n_blocks=2, n_repeats=1, bn_chan=8, hid_chan=8, skip_chan=8, n_filters=8)
    return sequences(model, randn, 200, 157, 411)


@published("x-transformers", "TransformerWrapper")
def x_transformer():
    package = load("x_transformers")
    layers = package.Decoder(dim=16, depth=1, heads=2, rotary_pos_emb=True)
    model = package.TransformerWrapper(num_tokens=60, max_seq_len=64, attn_layers=layers)
    model = Call(model, lambda m, x, keep: m(x, mask=keep))
    return sequences(model, lambda b, n: (ids(b, n), mask(b, n).bool()), 11, 7, 23)


@published("torch-geometric", "GCN with global_mean_pool")
def gcn():
    def graphs(nodes, edges, count):
        return randn(nodes, 8), torch.randint(nodes, (2, edges)), torch.arange(nodes) * count // nodes

    layers = load("torch_geometric.nn", stubbed="xxhash aiohttp pyparsing")
    model = Call(layers.GCN(8, 8, 1), lambda m, x, edges, graph: layers.global_mean_pool(m(x, edges), graph))
    return each(model, graphs, (10, 24, 3), (13, 31, 3), (7, 12, 2), (20, 50, 5))

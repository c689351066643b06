"""Models from the years of torch 1.x, pinned in requirements/classic.txt."""

import os
import sys
import tempfile
from pathlib import Path

import torch
from torch import randn

from models.catalog import published
from models.inputs import IMAGES, LENGTHS, Call, calibrated, each, ids, images, padded_ids, sequences
from models.stubs import load


def fastnlp(name):
    return load("fastNLP." + name, stubbed="requests prettytable nltk spacy regex")


def from_a_tiny_bert(make):
    """`make` gets a folder with a saved BERT, and its words."""
    bert, words = fastnlp("modules.encoder.bert"), [f"w{number}" for number in range(20)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##x", *words]))
        bert.BertModel(bert.BertConfig(25, 16, 1, 2, 32, initializer_range=0.3)).save_pretrained(folder)
        return make(folder, words + [word + "x" for word in words[:8]])


def timm(name):
    constants = load("timm.data.constants", bare="timm timm.models timm.data")
    # What the skipped `__init__` files would have passed on.
    sys.modules["timm"].__version__ = load("timm.version").__version__
    vars(sys.modules["timm.data"]).update({key: value for key, value in vars(constants).items() if key.isupper()})
    return load("timm.models." + name, stubbed="torchvision huggingface_hub")


def torchaudio(name):
    """Its models are pure Python, and only its `__init__` loads code that was compiled for another torch."""
    return load("torchaudio.models." + name, bare="torchaudio torchaudio.models")


@published("fastNLP", "BertEmbedding")
def fastnlp_bert():
    embeddings, vocabulary = fastnlp("embeddings"), fastnlp("core").Vocabulary()
    model = from_a_tiny_bert(lambda folder, words: embeddings.BertEmbedding(vocabulary.add_word_lst(words), folder))
    return each(model, padded_ids, *LENGTHS, LENGTHS[0])


@published("fastNLP", "BertWordPieceEncoder")
def fastnlp_word_pieces():
    model = from_a_tiny_bert(lambda folder, words: fastnlp("embeddings").BertWordPieceEncoder(folder))
    return each(model, lambda *n: padded_ids(*n, below=25), *LENGTHS)


@published("fastNLP", "LSTM")
def fastnlp_lstm():
    model = Call(fastnlp("modules").LSTM(6, 8, bidirectional=True), lambda m, x, n: m(x, n)[0])
    return each(model, lambda *n: (randn(len(n), max(n), 6), torch.tensor(n)), *LENGTHS)


@published("pytorch-pretrained-bert", "BertModel")
def bert():
    module = load("pytorch_pretrained_bert.modeling", stubbed="boto3 botocore requests", bare="pytorch_pretrained_bert")
    model = module.BertModel(module.BertConfig(30, 16, 1, 2, 32, initializer_range=0.3))
    return each(Call(model, lambda m, x: m(x, attention_mask=x.ne(0).long())), padded_ids, *LENGTHS)


@published("pytorch-crf", "CRF")
def crf():
    model = load("torchcrf").CRF(5, batch_first=True)
    model = Call(model, lambda m, scores, tags: m(scores, tags, tags.ne(0), reduction="none"))
    return each(model, lambda *n: (randn(len(n), max(n), 5), padded_ids(*n, below=5)), *LENGTHS)


@published("efficientnet-pytorch", "EfficientNet")
def efficientnet():
    package = load("efficientnet_pytorch")
    blocks, options = package.utils.efficientnet(0.25, 0.25, None, 0.2, num_classes=5)
    model = package.EfficientNet(blocks[:2], options)
    model.set_swish(False)  # as its README asks before an export
    return images(calibrated(model, randn(4, 3, 32, 32)), 3, *IMAGES)


@published("timm", "SwinTransformer")
def timm_swin():
    sizes = dict(embed_dim=8, depths=(2,), num_heads=(2,), window_size=4)
    model = timm("swin_transformer").SwinTransformer(32, 4, 3, 5, **sizes)
    return images(model, 3, (2, 32, 32), (3, 32, 32), (1, 32, 32))  # it takes one image size only


@published("timm", "MobileVitBlock")
def mobilevit():
    block = timm("mobilevit").MobileVitBlock(8, transformer_dim=8, transformer_depth=1, patch_size=2, num_heads=2)
    return images(calibrated(block, randn(4, 8, 8, 8)), 8, (2, 8, 8), (3, 8, 8), (2, 12, 16), (2, 7, 9))


@published("yolov5", "YOLOv5")
def yolov5():
    absent = "cv2 pandas requests matplotlib seaborn scipy torchvision IPython psutil"
    unused = " ".join("yolov5.utils." + name for name in ("plots", "dataloaders", "autoanchor", "downloads"))
    os.environ["YOLOV5_CONFIG_DIR"] = tempfile.gettempdir()  # or it makes a folder in the user's home
    backbone = [["Conv", [8, 6, 2, 2]], ["Conv", [8, 3, 2]], ["C3", [8]], ["Conv", [16, 3, 2]], ["SPPF", [16, 5]]]
    head = [
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 2], 1, "Concat", [1]],
        [[6, 4], 1, "Detect", ["nc", "anchors"]],
    ]
    config = dict(nc=2, depth_multiple=1, width_multiple=1, anchors=[[10, 13, 16, 30], [30, 61, 62, 45]])
    config.update(backbone=[[-1, 1, *layer] for layer in backbone], head=head)
    model = load("yolov5.models.yolo", stubbed=f"{absent} {unused}", bare="yolov5").Model(config)
    return images(calibrated(model, randn(4, 3, 64, 64)), 3, (2, 32, 48), (3, 32, 48), (2, 64, 32), (2, 48, 32))


@published("easyocr", "VGG recognizer")
def easyocr():
    model = load("easyocr.model.vgg_model", stubbed="torchvision", bare="easyocr").Model(1, 32, 8, 10)
    for weight in model.parameters():
        if weight.dim() > 1:
            torch.nn.init.kaiming_normal_(weight)  # with torch's default, the input fades out on the way
    return images(Call(model, lambda m, x: m(x, None)), 1, (2, 64, 40), (3, 64, 40), (2, 64, 72), (2, 64, 33))


@published("vit-pytorch", "ViT")
def vit():
    sizes = dict(image_size=32, patch_size=8, num_classes=5, dim=16, depth=1, heads=2, mlp_dim=16, dim_head=8)
    model = load("vit_pytorch.vit", bare="vit_pytorch").ViT(**sizes)
    return images(model, 3, (2, 32, 32), (3, 32, 32), (2, 16, 24))


@published("torchaudio", "Conformer")
def torchaudio_conformer():
    model = torchaudio("conformer").Conformer(16, 2, 16, 1, 5)
    return each(model, lambda *n: (randn(len(n), max(n), 16), torch.tensor(n)), *LENGTHS)


@published("torchaudio", "Wav2Vec2Model")
def wav2vec2():
    make = torchaudio("wav2vec2").wav2vec2_model
    model = make("group_norm", [(8, 10, 5), (8, 3, 2)], False, 16, 0.0, 4, 2, 1, 2, 0.0, 16, 0.0, 0.0, False, 0.0, 5)
    return each(model, lambda *n: (randn(len(n), 30 * max(n)), 30 * torch.tensor(n)), *LENGTHS)


@published("torchaudio", "DeepSpeech")
def deepspeech():
    model = torchaudio("deepspeech").DeepSpeech(12, n_hidden=16, n_class=5)
    return sequences(model, lambda batch, steps: randn(batch, 1, steps, 12), 6, 4, 9)


@published("open-clip-torch", "CLIP")
def clip():
    vision = dict(layers=1, width=16, head_width=8, patch_size=8, image_size=16)
    text = dict(context_length=7, vocab_size=30, width=16, heads=2, layers=1)
    model = load("open_clip.model", stubbed="torchvision timm", bare="open_clip").CLIP(8, vision, text)
    return each(model, lambda batch: (randn(batch, 3, 16, 16), ids(batch, 7)), (2,), (3,), (1,))


@published("monai", "BasicUNet")
def monai_unet():
    unused = "monai.transforms monai.data monai.apps"
    load("monai", bare="monai").__version__ = "1.1.0"  # its deprecation decorators ask
    load("monai.utils.module", stubbed=unused)
    load("monai.networks", stubbed=unused)
    module = load("monai.networks.nets.basic_unet", stubbed=unused, bare="monai.networks.nets")
    return images(module.BasicUNet(2, 1, 2, (4,) * 6), 1, *IMAGES)

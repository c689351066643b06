"""The rows of the table: what published models do with sizes, each behind a convolution, and one whole model."""

import math

import torch
from torch import nn
from torch.nn import functional

# 90 * 0.7 is just under 63 in Python, and 63 in the float32 of a converter that computes sizes itself.
EXAMPLE, OTHER = (1, 3, 8, 90), (1, 3, 12, 64)


def same_padding(x):
    tall, wide = (max((math.ceil(n / 2) - 1) * 2 + 3 - n, 0) for n in x.shape[2:])
    return functional.max_pool2d(functional.pad(x, [wide // 2, wide - wide // 2, tall // 2, tall - tall // 2]), 3, 2)


def asserted(x):
    assert x.size(1) == 4 and x.size(3) > 2
    return x.relu()


def aligned(x):
    return (functional.pad(x, (0, 8 - x.size(3) % 8)) if x.size(3) % 8 else x).relu()


def either(x):
    y = x.tanh() if x.size(3) % 8 else x.relu()
    return y.softmax(1)


def enlarged(x):
    y = functional.interpolate(x, scale_factor=2.0).tanh() if x.size(3) % 8 else x.relu()
    return functional.interpolate(y, scale_factor=2.0)


def smoothed(x):
    state, seen = x[:, :, 0], []
    for step in range(x.size(2)):
        state = (state * 0.5 + x[:, :, step]).tanh()
        seen.append(state)
    return torch.stack(seen, 2)


def refined(x):
    for step in range(x.size(2) // 4):
        x = (x * 0.5 + step).relu()
    return x.softmax(1)


def shuffled(x):
    batch, channels, height, width = x.shape
    return x.view(batch, 2, int(channels / 2), height, width).transpose(1, 2).reshape(batch, -1, height, width)


def assigned(x):
    y = x.clone()
    y[:, torch.tensor([1])] = x[:, :1] * 2
    return y


def rearranged(x):
    half = int(x.size(2) / 2)
    part = x.narrow(3, half, int(x.size(3) / 2)).repeat(1, 1, len(x) + 1, 1)
    return part + x[:, :, half, :1, None].expand(1, 4, int(x.size(2) * 2), 1)


def resized(height, width):
    return lambda x: functional.interpolate(x, size=(height(x.size(2)), width(x.size(3))))


STEPS = {
    "`int(n * 0.5)`": resized(lambda n: int(n * 0.5), lambda n: int(n / 3)),
    "`int(n * 0.7)`": resized(lambda n: int(n * 0.7), lambda n: int(n * 0.7) * 2),
    "`round(n * 0.3)`": resized(lambda n: round(float(n) * 0.3), lambda n: round(float(n) / 4) + 1),
    "`floor((n - 3) / 2 + 1)`": resized(lambda n: math.floor((n - 3) / 2 + 1), lambda n: int((n - 5) / 2 + 1) * 2),
    "`-(-int(n) // 4)`": resized(lambda n: -(-int(n) // 3), lambda n: int(n) // 4 * 2 + -int(n) % 7),
    "`int(sqrt(n))`, `log2`": resized(lambda n: int(math.sqrt(n)), lambda n: math.ceil(math.log2(n))),
    "`2 ** int(n)`": resized(lambda n: 2 ** int(n / 4), lambda n: int(n / 30) ** 2),
    "`min(h, w)`": lambda x: x[..., : min(x.shape[2:])].relu()[:, :, : min(x.size(2), 5)],
    "`min(n, 512)`": lambda x: x[..., : min(x.size(3), 512)],
    "centre crop": lambda x: x[..., int((x.size(3) - 4) / 2) :] * int((3 - x.size(3)) / 4),
    "`n % 2.5`": lambda x: x * (x.size(3) % 2.5 + x.size(3) / 2 // 2),
    "same padding": same_padding,
    "`x / sqrt(n)`": lambda x: x / math.sqrt(x.size(3)),
    "`x * float(n) ** -0.5`": lambda x: x * float(x.size(3)) ** -0.5 + math.log(x.size(2)),
    "`x / float(numel)`": lambda x: x / float(x.numel()),
    "`view(len(x), -1)`": lambda x: x.view(len(x), -1) / len(x),
    "channel shuffle": shuffled,
    "`torch.tensor([h, w])`": lambda x: x / torch.tensor([x.size(2), x.size(3)] * 2).float().view(1, 4, 1, 1),
    "`arange(int(n))`": lambda x: x + torch.arange(int(x.size(3))).float() / int(x.size(3)),
    "`device=x.device`": lambda x: x + torch.ones(1, 4, 1, 1, device=x.device),
    "`ones_like`, `x.data`": lambda x: x.data + torch.ones_like(x),
    "`y[:, rows] = v`": assigned,
    "size as a kernel": lambda x: functional.avg_pool2d(x, x.size(2)),
    "`int(n)` in a kernel": lambda x: functional.max_pool2d(x, (int(x.size(2)), 2)),
    "`int(n)` as a stride": lambda x: functional.conv2d(x, torch.ones(2, 4, 1, 1), stride=int(x.size(2) / 4)),
    "size as a scale factor": lambda x: functional.interpolate(x, scale_factor=16 / int(x.size(2))),
    "size as a shift": lambda x: x.roll(int(x.size(3) / 2), 3),
    "`narrow`, `repeat`, `expand`": rearranged,
    "`chunk(int(n))`": lambda x: x.chunk(int(x.size(1) / 2), 3)[1].relu(),
    "adaptive pooling": lambda x: functional.adaptive_avg_pool2d(x, (int(x.size(2) / 2), int(x.size(3) / 2))),
    "`clamp`, `pow`, `topk`": lambda x: (x.clamp(max=1 / int(x.size(2))) ** (len(x) + 1)).topk(int(x.size(2) / 2))[0],
    "`x.size(2) * int(n)`": lambda x: x.reshape(1, 2, x.size(2) * int(x.size(1) / 2), -1),
    "`assert` on sizes": asserted,
    "`if` on a size": aligned,
    "`if` on a size, int output": lambda x: aligned(x).argmax(1),
    "`if` on a size, two ops": either,
    "`if` on a size, then a resize": enlarged,
    "`for` that fills a list": smoothed,
    "`for` that carries an image": refined,
    "`if` on data": lambda x: x.relu() if x.abs().mean() > 0.01 and x.fmod(2).ne(0).any() else x,
}


class Step(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return self.step(x)


def efficientnet(image_size):
    from efficientnet_pytorch import EfficientNet

    model = EfficientNet.from_name("efficientnet-b0", image_size=image_size, batch_norm_momentum=0.0)
    model.set_swish(memory_efficient=False)  # Its authors ask for this before any export.
    with torch.no_grad():
        model(torch.randn(8, 3, 96, 96))  # Without batch-norm statistics, a net with random weights ignores its input.
    return model.eval(), torch.randn(1, 3, 96, 96), torch.randn(1, 3, 97, 130)


def small(step):
    return lambda: (nn.Sequential(nn.Conv2d(3, 4, 1), Step(step)).eval(), torch.randn(EXAMPLE), torch.randn(OTHER))


# Each makes a model, its example, and an input of another size.
IDIOMS = {name: small(step) for name, step in STEPS.items()}
IDIOMS["EfficientNet-B0"] = lambda: efficientnet(None)
IDIOMS["EfficientNet-B0, fixed padding"] = lambda: efficientnet(96)
QUICK = ["`int(n * 0.7)`", "same padding", "`device=x.device`", "`int(n)` in a kernel", "`if` on a size, two ops"]
QUICK += ["`if` on a size, then a resize", "`for` that fills a list"]

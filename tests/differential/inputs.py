"""The arguments that programs are captured on and compared on."""

from collections import namedtuple

import torch

# Steps and lengths. They tie with each other, with the 3 features, and with the literals in the idioms.
EXAMPLES = [(5, [3, 2]), (6, [6, 2]), (6, [4, 4, 1]), (3, [3, 3, 3]), (4, [4, 3, 2, 1]), (4, [2]), (2, [2, 1])]
# 45 * 0.7 and 90 * 0.7 fall on the other side of a half and of a whole in float32.
EXTREMES = [(1, [1]), (45, [7, 6, 6, 3, 1]), (90, [5, 5])]


class Input(namedtuple("Input", "steps lengths seed")):
    def tensors(self):
        """New ones each time, as a program may write to them. Quarters, so that values tie and sums are exact."""
        generator = torch.Generator()
        generator.manual_seed(self.seed)
        x = torch.randint(-8, 9, (self.steps, len(self.lengths), 3), generator=generator).float() / 4
        return x, torch.tensor(self.lengths)

    @property
    def shape(self):
        return self.steps, len(self.lengths)


def draw(rng):
    """The example, then inputs that differ from it in one respect, then some that differ in all."""
    steps, lengths = rng.choice(EXAMPLES)
    near = [
        (steps, lengths),
        (steps, [steps] * len(lengths)),
        (steps, [1] * len(lengths)),
        (steps, lengths[:-1] + [max(lengths[-1] - 1, 1)]),
        (steps + 2, lengths),
        (steps, lengths + [1]),
    ]
    far = rng.sample(EXAMPLES, 2) + EXTREMES
    return [Input(sizes[0], tuple(sizes[1]), seed) for seed, sizes in enumerate([(steps, lengths), *near, *far])]

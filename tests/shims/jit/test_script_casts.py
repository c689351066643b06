import torch

from tests.shims.scripted import follows
from tests.support import install, needs, repairs, where_applied

pytestmark = where_applied("script-casts")


def test_the_casts():
    def case():
        def model(x):
            return x.relu().bool(), x.bfloat16(), x.to(torch.bool)

        follows(model)

    repairs("script-casts", case, match="method 'bool'")


@needs("1.11")
def test_a_mask_stays_the_same_tensor():
    def model(x):
        mask = x > 0
        mask.bool().fill_(1)
        return mask

    install()
    follows(model)

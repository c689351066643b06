"""torchlens logs every op, and fails on a tensor that was made behind its back."""

import pytest

from tests.support import extra, python


@pytest.mark.parametrize("before, after", [("install()", ""), ("", "install()")], ids=["before", "after"])
def test_it_logs_a_packed_encoder_and_the_shims_still_work(before, after):
    extra("torchlens", "2.13.0")
    python(f"""
        from torchshims import install, status
        {before}
        import torch, torchlens
        from tests.shims.packed.packing import Encoder, batch
        from tests.support import follows

        model = Encoder(torch.nn.LSTM(3, 4), lambda n: n.cpu().numpy(), lambda x, n: n.max().item())
        log = getattr(torchlens, "trace", None) or torchlens.log_forward_pass
        for step in range(2):
            labels = " ".join(log(model, list(batch(5, 5, 3))).layer_labels)
            assert "lstm" in labels and "packpadded" in labels, labels
            {after}
            follows(model, batch(5, 5, 3), batch(7, 6, 4, 1))
        assert "failed" not in [record.state for record in status()]
    """)

import pytest
import torch

from taskpick.trainers.hardware.devices import move_for_prediction


class Layer(torch.nn.Linear):
    """Remembers that it was sent back, which a meta tensor cannot be."""

    sent_back = False

    def cpu(self):
        self.sent_back = True


def test_a_model_that_leaves_no_room_to_run_goes_back_to_the_cpu(monkeypatch):
    fits, too_large = Layer(2, 2), Layer(2, 2)
    move_for_prediction(fits, "meta")
    assert fits.weight.is_meta and not fits.sent_back

    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(torch, "empty", full)
    with pytest.warns(UserWarning, match="too full"):
        move_for_prediction(too_large, "meta")
    assert too_large.sent_back

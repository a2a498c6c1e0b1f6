"""Names the private parts of torch that taskpick uses, so that a new release fails here first."""

import re
from operator import attrgetter

import pytest
import torch

from taskpick.trainers.hardware import private_torch

FOREACH = "abs_ add_ copy_ div_ lerp_ maximum_ mul_ norm zero_"
USED = {"_fused_adamw_"} | {f"_foreach_{name}" for name in FOREACH.split()}
ON_OLDER_RELEASES = {"cpu._is_avx512_bf16_supported"}


def test_one_module_uses_these_private_names_and_no_others(project):
    found = {
        (path.name, name)
        for folder in ("trainers", "search")
        for path in (project / folder).rglob("*.py")
        for name in re.findall(r"\btorch\.((?:\w+\.)*_[a-zA-Z]\w*)", path.read_text())
    }
    assert found == {("private_torch.py", name) for name in USED | ON_OLDER_RELEASES}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_torch_has_them():
    assert all(callable(attrgetter(name)(torch)) for name in USED)
    assert "avx512_bf16" in private_torch.cpu_capabilities()


@pytest.mark.parametrize("name", ["adamw", "adamax"])
def test_an_update_with_a_tensor_for_a_rate_is_the_public_optimisers(name):
    torch.manual_seed(0)
    expected = torch.randn(3, 4)
    weight, mean, square = expected.clone(), torch.zeros(3, 4), torch.zeros(3, 4)
    public = {"adamw": torch.optim.AdamW, "adamax": torch.optim.Adamax}[name]
    optimizer = public([expected], lr=0.1, weight_decay=0)
    for step in torch.arange(1.0, 4.0):
        expected.grad = torch.randn(3, 4)
        state = [weight], [3 * expected.grad], [mean], [square], [step] if name == "adamw" else step
        options = {"rate": torch.tensor(0.1), "decay": 0.5, "divisor": torch.tensor(3.0)}
        getattr(private_torch, name)(*state, **options)
        expected *= 1 - 0.1 * 0.5
        optimizer.step()
    torch.testing.assert_close(weight, expected)

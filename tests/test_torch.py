import numpy as np
import pytest
from gradients import compiled_gradient

from diffident.differential.objectives import COUNT

torch = pytest.importorskip("torch")
from diffident.torch import CFMLoss  # noqa: E402

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("q", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("with_costs", [False, True])
def test_gradient_matches_the_compiled_objective(rng, device, q, with_costs):
    g, labels = rng.normal(size=(20, 4)), rng.integers(4, size=20)
    costs = (rng.random((4, 4)) if with_costs else 1) * (1 - np.eye(4))
    logits = torch.tensor(g, dtype=torch.float32, device=device, requires_grad=True)
    loss = CFMLoss(q=q, width=0.5, reduction="sum", cost_matrix=costs if with_costs else None)
    loss(logits, torch.tensor(labels, device=device)).backward()
    gains = (costs.max(axis=1, keepdims=True) - costs)[labels]
    np.testing.assert_allclose(logits.grad.cpu(), compiled_gradient(g, gains, COUNT, q, 0.5), atol=2e-4)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(5,), (8, 5), (3, 5, 4, 2)])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_starts_as_cross_entropy_with_all_its_options(reduction, shape, soft, smoothing):
    torch.manual_seed(0)
    logits, axis = torch.randn(shape), min(len(shape) - 1, 1)
    target = torch.randn(shape).softmax(axis) if soft else torch.randn(shape).argmax(axis)
    if not soft and target.ndim:
        target[0] = -100
    options = {"weight": torch.rand(5), "reduction": reduction, "label_smoothing": smoothing}
    expected = torch.nn.CrossEntropyLoss(**options)(logits, target)
    torch.testing.assert_close(CFMLoss(total_steps=10, **options)(logits, target), expected)


def test_computes_on_the_device_of_its_input():
    loss = CFMLoss(torch.ones(3), cost_matrix=1 - np.eye(3), label_smoothing=0.1)
    logits = torch.empty(4, 3, device="meta", dtype=torch.bfloat16)
    assert loss(logits, torch.zeros(4, dtype=torch.long, device="meta")).device.type == "meta"


def test_narrow_width_counts_errors():
    logits, target = torch.tensor([[2.0, 1, 0], [0, 1, 0.9], [0, 0.1, 3]]), torch.tensor([0, 2, 0])
    assert CFMLoss(q=1, width=1e-3, reduction="sum")(logits, target).item() == pytest.approx(2)


def test_schedule_trains_a_net_resumes_and_ignores_evaluation(digits):
    torch.manual_seed(0)
    X, y = torch.tensor(digits[0] / 16, dtype=torch.float32), torch.tensor(digits[1])
    net, loss = torch.nn.Linear(64, 10), CFMLoss(total_steps=200)
    optimizer = torch.optim.Adam(net.parameters(), 0.05)
    for _ in range(200):
        optimizer.zero_grad()
        loss(net(X[:1200]), y[:1200]).backward()
        optimizer.step()
        with torch.no_grad():
            loss(net(X[1200:]), y[1200:])
    resumed = CFMLoss(total_steps=200)
    resumed.load_state_dict(loss.state_dict())
    assert (resumed.n_steps, resumed.q) == (200, pytest.approx(1))
    assert (net(X[1200:]).argmax(1) == y[1200:]).float().mean() > 0.94

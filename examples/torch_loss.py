"""CFMLoss in place of CrossEntropyLoss, on digits with a fifth of the training labels wrong. Needs PyTorch."""

import torch
from sklearn.datasets import load_digits

from diffident.torch import CFMLoss

STEPS = 1500
torch.manual_seed(0)
X, y = load_digits(return_X_y=True)
order = torch.randperm(len(y))
X, y = torch.tensor(X / 16, dtype=torch.float32)[order], torch.tensor(y)[order]
noisy = torch.where(torch.rand(1200) < 0.2, (y[:1200] + torch.randint(1, 10, (1200,))) % 10, y[:1200])

for name, loss in {
    "cross-entropy": torch.nn.CrossEntropyLoss(),
    "CFM, scheduled from cross-entropy": CFMLoss(total_steps=STEPS),
    "CFM, fixed q = 0.7": CFMLoss(q=0.7),
}.items():
    torch.manual_seed(1)
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.AdamW(net.parameters(), 0.005)
    for batch in torch.randint(1200, (STEPS, 64)):
        optimizer.zero_grad()
        loss(net(X[batch]), noisy[batch]).backward()
        optimizer.step()
    print(f"{name}: {(net(X[1200:]).argmax(1) != y[1200:]).float().mean():.1%} test error")

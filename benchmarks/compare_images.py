"""Time for an MLP to reach 12% test error on Fashion-MNIST, as Debian's dataset-fashion-mnist installs it."""

import functools
import gzip
from pathlib import Path

import numpy as np
import torch
from common import processor_seconds, show, timed
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier

from diffident import DifferentialClassifier

FOLDER = Path("/usr/share/datasets/fashion-mnist")
GOAL, MOST_EPOCHS, N_UNITS = 0.12, 30, 128


def read(part):
    pixels, labels = (
        gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()) for name in ("images-idx3", "labels-idx1")
    )
    X = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
    return X, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def until_goal(epoch, error):
    """A peer is stopped, in hindsight, at its first epoch within the goal. Its tests are not timed."""
    seconds = 0.0
    for n_epochs in range(1, MOST_EPOCHS + 1):
        seconds += timed(epoch)[0]
        if error() <= GOAL or n_epochs == MOST_EPOCHS:
            return seconds, error(), n_epochs


def with_torch(X, y, X_test, y_test, seed):
    """A one-cycle schedule, in the fewest epochs that reach the goal: faster than any fixed rate."""
    torch.set_num_threads(1)
    X, y, X_test = map(torch.from_numpy, (X, y, X_test))
    for n_epochs in range(2, MOST_EPOCHS):
        torch.manual_seed(seed)
        start = processor_seconds()
        net = torch.nn.Sequential(torch.nn.Linear(X.shape[1], N_UNITS), torch.nn.ReLU(), torch.nn.Linear(N_UNITS, 10))
        optimizer = torch.optim.Adam(net.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, n_epochs * -(-len(y) // 256))
        for _ in range(n_epochs):
            for rows in torch.randperm(len(y)).split(256):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(net(X[rows]), y[rows]).backward()
                optimizer.step()
                schedule.step()
        seconds, error = processor_seconds() - start, np.mean(net(X_test).argmax(1).numpy() != y_test)
        if error <= GOAL:
            break
    return seconds, error, n_epochs


def with_torch_on_components(X, y, X_test, y_test, seed):
    """What our subspace does, done by hand for the peer."""
    pca = PCA(N_UNITS, svd_solver="randomized", iterated_power=1, random_state=seed)
    seconds, basis = timed(pca.fit, X[:2000])[0], pca.components_.T
    more, reduced = timed(np.dot, X, basis)
    training, error, n_epochs = with_torch(reduced, y, X_test @ basis, y_test, seed)
    return seconds + more + training, error, n_epochs


def with_scikit_learn(X, y, X_test, y_test, seed):
    net = MLPClassifier((N_UNITS,), learning_rate_init=0.002, random_state=seed)
    return until_goal(lambda: net.partial_fit(X, y, classes=range(10)), lambda: 1 - net.score(X_test, y_test))


def with_ours(X, y, X_test, y_test, seed, choices=(1, 1.5, 2, 2.5, 3, 4, 5)):
    """As for PyTorch, the fewest epochs that reach the goal. The time includes encoding and calibration."""
    for epochs in choices:
        net = DifferentialClassifier(discriminator="mlp", size=N_UNITS, epochs=epochs, random_state=seed)
        seconds = timed(net.fit, X, y)[0]
        if (error := 1 - net.score(X_test, y_test)) <= GOAL:
            break
    return seconds, error, epochs


def run(options):
    if not FOLDER.exists():
        print("\nFashion-MNIST is not installed: apt install dataset-fashion-mnist")
        return
    (X, y), (X_test, y_test) = read("train"), read("t10k")
    data = X - X.mean(axis=0), y, X_test - X.mean(axis=0), y_test
    square, rows = np.ones((2000, 2000), np.float32), {}
    peak = 2 * 2000**3 / min(timed(np.dot, square, square)[0] for _ in range(3))
    self_tuned = functools.partial(with_ours, choices=[None])
    for name, (train, width) in {  # with the number of inputs that the net is trained on
        "ours": (with_ours, 144),
        "PyTorch": (with_torch, 784),
        "MLPClassifier": (with_scikit_learn, 784),
        "PyTorch on 128 principal components": (with_torch_on_components, 128),
        "ours, tuning itself": (self_tuned, 144),
    }.items():
        seconds, error, epochs = np.median(
            np.array([train(*data, seed) for seed in range(options.seeds)], float), axis=0
        )
        per_epoch = N_UNITS * (4 * width + 6 * 10)  # the first layer needs no gradient in its inputs
        share = len(y) * (epochs * per_epoch + 2 * 784 * width * (width < 784)) / seconds / peak
        rows[name] = {
            "seconds": seconds,
            "error %": 100 * error,
            "epochs": epochs,
            "% of matrix-product peak": 100 * share,
        }
    show(f"Fashion-MNIST, {N_UNITS} hidden units", rows)

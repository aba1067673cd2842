"""The classification figure of merit as a PyTorch loss."""

from numpy.typing import ArrayLike

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("diffident.torch needs PyTorch. Install it with: pip install torch") from error

from diffident.differential.schedule import count_exponent

__all__ = ["CFMLoss"]


class CFMLoss(torch.nn.Module):
    """A drop-in for `torch.nn.CrossEntropyLoss` that moves from cross-entropy to a smooth count of errors.

    With p = softmax(input / width), a row's loss is (1 - p[target] ** q) / q: cross-entropy as q
    tends to 0, and at q = 1 a sigmoid of the class differential. Inputs, targets (class indices or
    probabilities), `weight`, `ignore_index`, `reduction` and `label_smoothing` are as in
    `CrossEntropyLoss`.

    Parameters
    ----------
    total_steps : int, optional
        The number of training batches. q then rises from 0 to 1 by the schedule that
        `DifferentialClassifier` uses, one step for each call that needs a gradient. The count of
        steps is in `state_dict`, so training resumes where it stopped.
    q : float
        The fixed exponent, if `total_steps` is not given. With hundreds of classes, prefer the
        schedule: an untrained net has little gradient at a high q.
    width : float
        As it shrinks, the loss at q = 1 tends to the plain count of errors.
    cost_matrix : tensor or array of shape (classes, classes), optional
        [i, j] is the cost of answering j for class i.
    """

    def __init__(
        self,
        weight: torch.Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        total_steps: int | None = None,
        q: float = 0.5,
        width: float = 1.0,
        cost_matrix: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction={reduction!r} is not one of 'mean', 'sum', 'none'.")
        if not (0 <= q <= 1 and 0 <= label_smoothing <= 1 and width > 0):
            raise ValueError(
                f"q={q!r} and label_smoothing={label_smoothing!r} must be in [0, 1], and width={width!r} above 0."
            )
        if total_steps is not None and not total_steps >= 1:
            raise ValueError(f"total_steps={total_steps!r} must be the number of training batches, 1 or more.")
        gains = None
        if cost_matrix is not None:
            costs = torch.as_tensor(cost_matrix, dtype=torch.float32)
            if costs.ndim != 2 or costs.shape[0] != costs.shape[1]:
                raise ValueError(f"cost_matrix has shape {tuple(costs.shape)}; it needs a row and a column per class.")
            gains = costs.amax(dim=1, keepdim=True) - costs
        self.register_buffer("weight", weight)
        self.register_buffer("gains", gains)
        self.ignore_index, self.reduction, self.label_smoothing = ignore_index, reduction, label_smoothing
        self.total_steps, self.fixed_q, self.width = total_steps, q, width
        self.n_steps = 0  # on the host, so that reading it never waits for a device

    @property
    def q(self) -> float:
        """The exponent that the next call will use."""
        return self.fixed_q if self.total_steps is None else float(count_exponent(self.n_steps / self.total_steps))

    def get_extra_state(self) -> int:
        return self.n_steps

    def set_extra_state(self, state: int) -> None:
        self.n_steps = state

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        axis = 0 if input.ndim == 1 else 1
        precise = input if input.dtype == torch.float64 else input.float()
        log_p = torch.log_softmax(precise / self.width, axis).movedim(axis, -1)
        n_classes = log_p.shape[-1]
        weight = log_p.new_ones(n_classes) if self.weight is None else self.weight.to(log_p)

        if target.is_floating_point():
            shares = target.movedim(axis, -1).to(log_p) * (1 - self.label_smoothing) + self.label_smoothing / n_classes
            losses = self._mixed(log_p, shares * weight)
            divisor = losses.new_tensor(losses.numel())
        else:
            counted = target != self.ignore_index
            labels = torch.where(counted, target, 0).long()
            if self.gains is None:
                losses = self._shortfall(log_p.gather(-1, labels.unsqueeze(-1))).squeeze(-1)
            else:
                losses = (self.gains.to(log_p)[labels] * self._shortfall(log_p)).sum(-1)
            losses = losses * weight[labels] * (1 - self.label_smoothing)
            if self.label_smoothing:
                losses = losses + self._mixed(log_p, weight * self.label_smoothing / n_classes)
            losses, divisor = torch.where(counted, losses, 0), (weight[labels] * counted).sum()

        if self.training and losses.requires_grad:
            self.n_steps += 1
        return losses if self.reduction == "none" else losses.sum() / (divisor if self.reduction == "mean" else 1)

    def _shortfall(self, log_p: torch.Tensor) -> torch.Tensor:
        """(1 - p ** q) / q, and its limit at q = 0."""
        q = self.q
        return -log_p if q < 1e-6 else -torch.expm1(q * log_p) / q

    def _mixed(self, log_p: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        gains = shares if self.gains is None else shares @ self.gains.to(log_p)
        return (gains * self._shortfall(log_p)).sum(-1)

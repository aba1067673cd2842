"""PyTorch modules that take one tensor, with a row along its first axis."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from scipy import sparse

from diffident.models.libraries import Meaning, Outputs, Runner, runs

_VALUES_PER_TENSOR = 1024


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """With no dropout and no gradients. Each part is then put back in the mode that it had."""
    import torch

    training = [part for part in module.modules() if part.training]
    if training:
        with suppress(NotImplementedError):  # an exported module has one mode
            module.eval()
    try:
        with torch.inference_mode():
            yield
    finally:
        for part in training:
            part.training = True


@runs("torch", "Module")
class TorchRunner(Runner):
    batch_size = 256

    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        import torch

        super().__init__(model, classes)
        embeddings = torch.nn.Embedding | torch.nn.EmbeddingBag
        self._takes_indices = any(isinstance(part, embeddings) for part in model.modules())
        self._ends_in_sigmoid: bool | None = None

    def run(self, X: Any) -> Outputs:
        with evaluating(self.model):
            inputs = self._tensor(X)
            outputs = _main_output(self.model(inputs))
            if not outputs.is_floating_point():
                return Outputs(Meaning.ANSWERS, outputs.cpu().numpy())
            values = outputs.cpu().double().numpy().reshape(len(inputs), -1)
            if values.shape[1] == 1 and self._ends_in_sigmoid is None:
                self._ends_in_sigmoid = _ends_in_sigmoid(self.model, inputs[:1])
        is_softmax = values.shape[1] > 1 and values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-2)
        return Outputs(Meaning.PROBABILITIES if is_softmax or self._ends_in_sigmoid else Meaning.LOGITS, values)

    def _tensor(self, X: Any) -> Any:
        import torch

        array = np.asarray(X.toarray() if sparse.issparse(X) else X)
        try:
            inputs = torch.from_numpy(np.array(array, array.dtype if array.dtype.kind in "biuf" else np.float64))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A PyTorch module takes numbers, and X has other cells ({error}). Wrap a function that prepares "
                "the rows and calls the module; for texts, a transformers pipeline will do."
            ) from None
        held = itertools.chain(self.model.parameters(), self.model.buffers())
        like = next((each for each in held if each.is_floating_point()), torch.empty(0))
        is_index = self._takes_indices and not inputs.is_floating_point()
        return inputs.to(like.device, torch.int64 if is_index else like.dtype)

    @staticmethod
    def needs_wrapping(model: Any) -> bool:
        return not hasattr(model, "predict")

    @staticmethod
    def state(model: Any) -> object:
        """A sample of each tensor, since reading them whole would take longer than answering a row."""
        flat = [each.detach().reshape(-1) for each in model.state_dict().values() if hasattr(each, "detach")]
        return [each[:: len(each) // _VALUES_PER_TENSOR | 1].cpu().double().numpy() for each in flat]


def _main_output(result: Any) -> Any:
    import torch

    if isinstance(result, Mapping):
        result = result.get("logits")
    elif isinstance(result, tuple | list) and result:
        result = result[0]
    if not isinstance(result, torch.Tensor):
        raise ValueError(
            'The module must return a tensor, a tuple that starts with one, or a mapping with "logits". '
            "Wrap a function that calls it and picks out the answers or scores."
        )
    return result


def _ends_in_sigmoid(module: Any, inputs: Any) -> bool:
    """A single output from 0 to 1 may as well be a logit, so watch how it is made."""
    from torch.overrides import TorchFunctionMode

    squashed = []

    class Watching(TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., object], types: object, args: tuple[object, ...] = (), kwargs: Any = None
        ) -> object:
            result = function(*args, **kwargs or {})
            if "sigmoid" in (name := getattr(function, "__name__", "")) and "log" not in name:
                squashed.append(result)
            return result

    with Watching():
        outputs = _main_output(module(inputs))
    return bool(squashed) and outputs.flatten().tolist() == _main_output(squashed[-1]).flatten().tolist()

"""An optimiser for small networks, for which the cost of a step is mostly overhead."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_WARM_UP_STEPS = 3  # before a CUDA graph can be captured
_EPSILON = 1e-10  # prevents division by a zero second moment


class Trainer:
    """Adam (Kingma 2015) on one flat buffer, of which the parameters become views.

    torch.optim takes a second to import its compiler, which is longer than IRIS needs for a slice, and its step costs
    more than our networks' forward pass. On CUDA a step is hundreds of tiny launches, so it is replayed as one graph;
    `loss` must therefore depend on nothing that changes but its arguments and the parameters.
    """

    def __init__(
        self, parameters: Iterable[Tensor], loss: Callable[..., Tensor], betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        # Odd sizes go last, so that the others stay aligned: Triton compiles again for every other alignment.
        self._parameters = sorted(parameters, key=lambda parameter: parameter.numel() % 4 != 0)
        self._compute_loss = loss
        self._betas = betas
        self._step_count = 0
        self._values = torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        views = self._values.split([parameter.numel() for parameter in self._parameters])
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.data = view.view(parameter.shape)
        self._first_moment = torch.zeros_like(self._values)
        self._second_moment = torch.zeros_like(self._values)
        self._step_size = self._values.new_zeros(())
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream() if self._values.is_cuda else None
        self._graph_inputs: list[Tensor] = []
        self._replayed_loss = self._values.new_zeros(())

    def step(self, rate: float, *batch: Tensor) -> Tensor:
        """Take one optimisation step.

        Args:
            rate: The learning rate.
            *batch: The arguments of the loss function, on any device.

        Returns:
            The loss before the update.
        """
        self._step_count += 1
        self._step_size.fill_(
            rate * (1 - self._betas[1] ** self._step_count) ** 0.5 / (1 - self._betas[0] ** self._step_count)
        )
        if self._graph and [tensor.shape for tensor in batch] == [tensor.shape for tensor in self._graph_inputs]:
            for graph_input, tensor in zip(self._graph_inputs, batch, strict=True):
                graph_input.copy_(tensor, non_blocking=True)
            self._graph.replay()
            return self._replayed_loss
        inputs = [tensor.to(self._values.device) for tensor in batch]
        if self._stream is None:
            return self._update_parameters(*inputs)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._update_parameters(*inputs)
            if self._step_count == _WARM_UP_STEPS:
                self._graph = torch.cuda.CUDAGraph()
                self._graph_inputs = [tensor.clone() for tensor in inputs]
                self._graph.capture_begin()
                self._replayed_loss = self._update_parameters(*self._graph_inputs)
                self._graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _update_parameters(self, *batch: Tensor) -> Tensor:
        loss = self._compute_loss(*batch)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in gradients])
        self._first_moment.lerp_(gradient, 1 - self._betas[0])
        self._second_moment.lerp_(gradient.square_(), 1 - self._betas[1])
        self._values.addcdiv_(self._first_moment * self._step_size, self._second_moment.sqrt().add_(_EPSILON), value=-1)
        return loss.detach()

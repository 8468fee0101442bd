"""The form in which a hierarchical model reaches the writer."""

from __future__ import annotations

from collections.abc import Iterator

from ..checkpoint import BATCH_NORM_PARTS, BaseCheckpoint, Shape
from .architecture import HierarchicalArchitecture
from .layers import convolutions, plain_tensors


class HierarchicalCheckpoint(BaseCheckpoint[HierarchicalArchitecture]):
    """Weights under the names and shapes of `networks.Hierarchical`."""

    def shapes(self) -> Iterator[tuple[str, Shape]]:
        return weight_shapes(self.architecture)


def weight_shapes(arch: HierarchicalArchitecture) -> Iterator[tuple[str, Shape]]:
    for layer in convolutions(arch):
        window = (layer.kernel, layer.kernel)
        if layer.separable:
            yield f"{layer.name}.depthwise.weight", (layer.inputs, 1, *window)
            window = (1, 1)
        yield f"{layer.name}.conv.weight", (layer.outputs, layer.inputs, *window)
        yield from ((f"{layer.name}.norm.{part}", (layer.outputs,)) for part in BATCH_NORM_PARTS)
    yield from ((tensor.in_pytorch, tensor.shape) for tensor in plain_tensors(arch))

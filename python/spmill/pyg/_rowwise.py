"""The layers that take no edges: linear ones, activations, norms and dropout, all as in `eval()` mode."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torch_geometric.nn as geometric
from torch import Tensor, nn

from .._arrays import Array
from .._lazy_array import Lazy
from ._checks import name_of, untranslatable
from ._route import Route

LINEAR = (nn.Linear, geometric.Linear)


def array(tensor: Tensor) -> Array:
    """Returns a parameter as f32, unless it is f64."""
    values: Array = tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()
    return values


def plus(x: Lazy, bias: Tensor | None, route: Route) -> Lazy:
    return x if bias is None else x + route.graph.constant(array(bias))


def times(x: Lazy, weight: Array, route: Route) -> Lazy:
    """Multiplies by the transpose of a weight, as a linear layer does."""
    if x.shape[1] != weight.shape[1]:
        raise ValueError(f"a layer takes {weight.shape[1]} columns, but is given {x.shape[1]}")
    return x @ route.graph.constant(weight.T)


@dataclass
class Affine:
    """A linear layer, whose weight may be applied before a sum or a mean, and its bias after."""

    weight: Array
    bias: Tensor | None

    @staticmethod
    def of(layer: Any) -> Affine:
        if type(layer) not in LINEAR:
            raise untranslatable(f"{name_of(layer)} in the place of a linear layer")
        return Affine(array(layer.weight), layer.bias)

    def narrows(self) -> bool:
        return bool(self.weight.shape[0] < self.weight.shape[1])


def linear(layer: Any, x: Lazy, route: Route) -> Lazy:
    affine = Affine.of(layer)
    return plus(times(x, affine.weight, route), affine.bias, route)


def scaled_and_shifted(layer: Any, x: Lazy, route: Route) -> Lazy:
    return plus(x if layer.weight is None else x * route.graph.constant(array(layer.weight)), layer.bias, route)


def batch_norm(layer: Any, x: Lazy, route: Route) -> Lazy:
    if layer.running_mean is None:
        route.read_all_nodes()
        standard = x.map(f"(x - col_mean(x)) / sqrt(col_std(x) ** 2 + {layer.eps})")
    else:
        mean, deviation = array(layer.running_mean), np.sqrt(array(layer.running_var) + layer.eps)
        standard = (x - route.graph.constant(mean)) / route.graph.constant(deviation)
    return scaled_and_shifted(layer, standard, route)


def norm_of_rows(layer: Any, x: Lazy, route: Route) -> Lazy:
    return scaled_and_shifted(layer, x.map(f"(x - row_mean(x)) / sqrt(row_std(x) ** 2 + {layer.eps})"), route)


def layer_norm(layer: Any, x: Lazy, route: Route) -> Lazy:
    if tuple(layer.normalized_shape) != x.shape[1:]:
        raise untranslatable(f"LayerNorm with normalized_shape={tuple(layer.normalized_shape)}, on {x.shape}")
    return norm_of_rows(layer, x, route)


def geometric_layer_norm(layer: Any, x: Lazy, route: Route) -> Lazy:
    if layer.mode == "node":
        return norm_of_rows(layer, x, route)
    if layer.mode != "graph":
        raise untranslatable(f"LayerNorm with mode={layer.mode!r}")
    route.read_all_nodes()
    return scaled_and_shifted(layer, (x - x.mean()) / (x.std() + layer.eps), route)


def prelu(layer: Any, x: Lazy, route: Route) -> Lazy:
    return x.map("where(x > 0, x, slope * x)", inputs={"slope": route.graph.constant(array(layer.weight))})


def along_rows(expr: str) -> Callable[[Any], str]:
    def formula(layer: Any) -> str:
        if layer.dim not in (1, -1, None):
            raise untranslatable(f"{name_of(layer)} with dim={layer.dim}")
        return expr

    return formula


def softplus(beta: float, threshold: float) -> str:
    return f"where({beta} * x > {threshold}, x, log1p(exp({beta} * x)) / {beta})"


GELU_BY_TANH = f"0.5 * x * (1 + tanh({math.sqrt(2 / math.pi)} * (x + 0.044715 * x ** 3)))"

#: This has each activation as an expression of a plan's `map`.
ACTIVATIONS: dict[type, Callable[[Any], str]] = {
    nn.ReLU: lambda _: "relu(x)",
    nn.LeakyReLU: lambda layer: f"leaky_relu(x, {layer.negative_slope})",
    nn.ELU: lambda layer: "elu(x)" if layer.alpha == 1 else f"where(x > 0, x, {layer.alpha} * elu(x))",
    nn.CELU: lambda layer: f"where(x > 0, x, {layer.alpha} * (exp(x / {layer.alpha}) - 1))",
    nn.SELU: lambda _: "1.0507009873554805 * where(x > 0, x, 1.6732632423543772 * elu(x))",
    nn.GELU: lambda layer: "gelu(x)" if layer.approximate == "none" else GELU_BY_TANH,
    nn.SiLU: lambda _: "x * sigmoid(x)",
    nn.Mish: lambda _: f"x * tanh({softplus(1, 20)})",
    nn.Softplus: lambda layer: softplus(layer.beta, layer.threshold),
    nn.Sigmoid: lambda _: "sigmoid(x)",
    nn.Tanh: lambda _: "tanh(x)",
    nn.Hardtanh: lambda layer: f"clamp(x, {layer.min_val}, {layer.max_val})",
    nn.ReLU6: lambda _: "clamp(x, 0, 6)",
    nn.Softmax: along_rows("softmax(x)"),
    nn.LogSoftmax: along_rows("x - row_max(x) - log(row_sum(exp(x - row_max(x))))"),
}

#: For each function that may stand for an activation, this has the module that does the same.
FUNCTIONS: dict[Any, Any] = {
    **dict.fromkeys([torch.relu, F.relu], nn.ReLU),
    **dict.fromkeys([torch.sigmoid, F.sigmoid], nn.Sigmoid),
    **dict.fromkeys([torch.tanh, F.tanh], nn.Tanh),
    **dict.fromkeys([F.silu, geometric.resolver.swish], nn.SiLU),
    F.leaky_relu: nn.LeakyReLU,
    F.elu: nn.ELU,
    F.selu: nn.SELU,
    F.gelu: nn.GELU,
}


def activation(layer: Any, x: Lazy, route: Route) -> Lazy:
    return x.map(ACTIVATIONS[type(layer)](layer))


def on_dense(translate: Callable[[Any, Lazy, Route], Lazy]) -> Callable[[Any, Lazy, Route], Lazy]:
    return lambda layer, x, route: translate(layer, x.toarray(), route)


ROWWISE: dict[type, Callable[[Any, Lazy, Route], Lazy]] = {
    **dict.fromkeys(LINEAR, linear),
    **dict.fromkeys(ACTIVATIONS, on_dense(activation)),
    nn.PReLU: on_dense(prelu),
    nn.BatchNorm1d: on_dense(batch_norm),
    nn.LayerNorm: on_dense(layer_norm),
    geometric.LayerNorm: on_dense(geometric_layer_norm),
}

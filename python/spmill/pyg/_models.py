"""Walks through a model in the order of its forward pass. A module is known by its exact class, never by a base."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch_geometric.nn as geometric
from torch import nn

from .._lazy_array import Lazy
from ._checks import check_unaltered, name_of, untranslatable
from ._convolutions import CONVOLUTIONS, gin
from ._route import Route, rows_of
from ._rowwise import FUNCTIONS, LINEAR, ROWWISE, Affine

MODELS = (geometric.GCN, geometric.GraphSAGE, geometric.GIN, geometric.GAT)
SEQUENCES = (list, tuple, nn.Sequential, nn.ModuleList)
#: These do nothing in `eval()` mode.
IDLE = (type(None), nn.Identity, nn.Dropout, nn.Dropout1d, nn.AlphaDropout)


def layers_of(model: Any) -> Iterator[Any]:
    """Yields the layers that a container applies in turn, or else the model itself."""
    if type(model) is torch._dynamo.OptimizedModule:
        model = model._orig_mod
    if isinstance(model, nn.Module) and type(model) in KNOWN:
        check_unaltered(model)
    if type(model) in SEQUENCES:
        for member in model:
            yield from layers_of(member)
    elif type(model) is geometric.MLP:
        for layer, norm in zip(model.lins, model.norms, strict=False):
            yield from layers_of([layer, *activation_and_norm(model, norm)])
        if model.plain_last:
            yield model.lins[-1]
    elif type(model) is geometric.BatchNorm:
        yield model.module
    elif type(model) not in IDLE:
        yield next((module() for function, module in FUNCTIONS.items() if function is model), model)


def activation_and_norm(model: Any, norm: Any) -> list[Any]:
    return [model.act, norm] if model.act_first else [norm, model.act]


def forward(model: Any, x: Lazy, route: Route) -> Lazy:
    for layer in layers_of(model):
        x = translator(layer)(layer, x, route)
    return x


def translator(layer: Any) -> Any:
    if (found := TRANSLATORS.get(type(layer))) is not None:
        return found
    if base := next((each for each in type(layer).__mro__ if each in KNOWN), None):
        raise untranslatable(f"{name_of(layer)}, a subclass of {base.__name__} that may compute something else")
    if type(layer) is geometric.JumpingKnowledge:
        raise untranslatable("JumpingKnowledge by itself", "use a model's `jk`")
    if isinstance(layer, nn.Module) and not isinstance(layer, geometric.MessagePassing) and any(layer.children()):
        raise untranslatable(name_of(layer), "pass a list of the modules that it applies in turn")
    raise untranslatable(name_of(layer))


def gin_conv(layer: Any, x: Lazy, route: Route) -> Lazy:
    network = list(layers_of(layer.nn))
    first = Affine.of(network.pop(0)) if network and type(network[0]) in LINEAR else None
    return forward(network, gin(layer, first, x, route), route)


def basic_gnn(model: Any, x: Lazy, route: Route) -> Lazy:
    mode = model.jk.mode if hasattr(model, "jk") else None
    if mode is not None and (type(model.jk) is not geometric.JumpingKnowledge or mode not in ("cat", "max")):
        raise untranslatable(f"{name_of(model.jk)} with mode={mode!r}")
    if not model.supports_edge_weight and any(type(conv) in TAKING_WEIGHTS for conv in model.convs):
        raise untranslatable(f"{name_of(model)} with layers that are not its own", "pass a list of its modules")
    outputs = []
    for number, (conv, norm) in enumerate(zip(model.convs, model.norms, strict=True), 1):
        x = forward(conv, x, route)
        if number < model.num_layers or model.jk_mode is not None:
            x = forward([*activation_and_norm(model, norm), model.dropout], x, route)
            outputs.append((x, route.nodes()))
    if mode is not None:
        parts: Any = [rows_of(each, nodes, route.nodes(), route.graph) for each, nodes in outputs]
        joined: Any = np.concatenate(parts, axis=1) if mode == "cat" else functools.reduce(np.maximum, parts)
        x = joined
    return forward(getattr(model, "lin", None), x, route)


#: These would read the graph's weights, which some models do not pass on.
TAKING_WEIGHTS = CONVOLUTIONS.keys() - {geometric.SAGEConv, geometric.GATConv}

TRANSLATORS = {**ROWWISE, **CONVOLUTIONS, geometric.GINConv: gin_conv, **dict.fromkeys(MODELS, basic_gnn)}

KNOWN = {*TRANSLATORS, *SEQUENCES, *IDLE, geometric.MLP, geometric.BatchNorm}

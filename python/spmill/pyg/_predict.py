"""A trained model's forward pass over a whole graph, as a plan."""

from __future__ import annotations

import contextlib
from typing import Any, Unpack, cast

import numpy as np

from .._arrays import PATHS
from .._call import Call
from .._lazy_array import Lazy
from .._options import Options, Resources
from . import _constants
from ._constants import Constant
from ._graph import read
from ._models import forward
from ._releases import check_release
from ._route import Route, rows_of


def predict(
    model: Any,
    graph: Any,
    x: Any,
    *,
    out: Any = None,
    rows: Any = None,
    edge_weight: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Returns what a model gives in `eval()` mode on a whole graph, within a memory budget.

    Args:
        model: PyG's `GCN`, `GraphSAGE`, `GIN` or `GAT`, or a list of modules that are applied in turn.
        graph: Any sparse operand, such as a path or an `edge_index`. Its weights go to the layers that take
            `edge_weight`. To say how a file is read, pass `spmill.lazy(path, undirected=True)`.
        x: The features, as any operand.
        out: A path, or an array to fill. A job from files to a file resumes.
        rows: The nodes that are wanted, as any choice of rows. Only their neighbourhoods are computed.
        edge_weight: One for each edge of an `edge_index`.
        **options: The command line's, such as `memory`, `device` and `overwrite`.

    Returns:
        A tensor if an operand is one, and else an array. For a path, it is a memmap if the format allows that.

    Raises:
        NotImplementedError: A module, an option or a hook cannot be translated. The message names it.
    """
    call = Call(dict(options))
    call.settings()  # This refuses unknown options before any work.
    keeping = _constants.beside(out) if isinstance(out, PATHS) else contextlib.nullcontext(_constants.in_memory)
    with keeping as constant:
        result = translate(model, graph, x, rows, edge_weight, constant, cast(Resources, call.resources()))
        return result.compute(out, **options)


def lazy(model: Any, graph: Any, x: Any, *, rows: Any = None, edge_weight: Any = None) -> Lazy:
    """Returns what `predict` would compute, as a `Lazy` that has a copy of the model's weights.

    It reads the graph at once only to find the neighbourhoods of `rows`, and the loops of a graph that has weights.
    """
    return translate(model, graph, x, rows, edge_weight, _constants.in_memory, {})


def translate(
    model: Any, source: Any, x: Any, rows: Any, edge_weight: Any, constant: Constant, resources: Resources
) -> Lazy:
    check_release()
    if not (callable(model) or isinstance(model, (list, tuple))):
        raise TypeError(f"`model` is a module or a list of modules, not a {type(model).__name__}")
    graph, features = read(source, x, edge_weight, constant, {**resources, "quiet": True})
    route = Route(graph)
    whole = forward(model, features, route).toarray()
    if rows is None:
        return whole
    # The first pass has shown which hops the model takes.
    wanted = graph.positions(rows)
    route = route.towards(np.unique(wanted))
    part = forward(model, rows_of(features, None, route.nodes(), graph), route)
    return rows_of(part, route.nodes(), wanted, graph).toarray()

"""Turns a user's plan, which may hold arrays, into a job and the call that runs it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from . import _native
from ._arrays import PATHS
from ._call import Call
from ._keywords import Keys
from ._operands import File, bind, grown_to_features, operand, refuse_gradients
from ._tables import is_in_memory, table


def prepare_plan(plan: Any, options: Keys) -> tuple[_native.Job, Call, Keys]:
    """Returns a plan's job under the options, the call that has its operands, and the arrays for its results."""
    replacements = dict(options.pop("inputs", None) or {})
    call = Call(options)
    plan, inputs, outputs = extract_arrays(plan) if isinstance(plan, Mapping) else (plan, {}, {})
    inputs |= replacements
    results = {name: call.output(out) for name, out in outputs.items()}
    job = _native.Job(plan)
    refuse_gradients(inputs.values())

    graph_names, paths = job.graph_names(), job.input_paths()
    operands = {name: operand(call, value, {}, as_graph=name in graph_names) for name, value in inputs.items()}
    files = {name: File(own, json.loads(job.table_keys(name)), as_graph=False) for name, own in paths.items()}
    for graph, features_name in job.products():
        features = operands.get(features_name, files.get(features_name))
        if graph in operands and features is not None:
            operands[graph] = grown_to_features(call, operands[graph], features)
    for name, each in operands.items():
        bind(call, name, each)
    settings = _native.Job({**call.settings(), "inputs": call.files})
    with_ids = bool(options.get("with_ids"))
    return job.with_overrides(settings, call.dtype(), options.get("format"), with_ids), call, results


def extract_arrays(plan: Mapping[str, Any]) -> tuple[Keys, Keys, Keys]:
    """Splits a dict plan into what TOML could say, the inputs in memory, and the outputs in memory."""
    inputs, steps = dict(plan.get("inputs", {})), [dict(step) for step in plan.get("step", [])]
    for name, keys in inputs.items():
        if isinstance(keys, Mapping) and is_in_memory(keys.get("path")):
            inputs[name] = table(keys["path"], **{key: value for key, value in keys.items() if key != "path"})
    in_memory = {name: value for name, value in inputs.items() if not isinstance(value, (*PATHS, Mapping))}
    files = {name: value for name, value in inputs.items() if name not in in_memory}
    outputs = {}
    for step in steps:
        if not isinstance(step.get("output"), (*PATHS, type(None))):
            outputs[step.get("name", "")] = step.pop("output")
    return {**plan, "inputs": files, "step": steps}, in_memory, outputs

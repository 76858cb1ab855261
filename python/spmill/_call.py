"""Gathers a job's options, inputs and outputs, and runs it."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import PATHS, allocate, describe_out
from ._keywords import RESOURCE_OPTIONS, RESOURCES, Keys, device_name, dtype_name, refuse_unknown
from ._listener import TABLE_FILE, Listener, hide_path
from ._options import Options
from ._overlap import check_outputs, is_on_heap

if TYPE_CHECKING:
    from ._native import Csr, Described, Report, Target

CHUNKS = {"row_chunks": "rows", "col_chunks": "columns", "inner_chunks": "inner"}
OPTIONS = frozenset([*Options.__annotations__, "shard"])

# Only values of these types may be part of a cache's key. A tensor is hashable too, but it can change.
IMMUTABLE = frozenset([str, int, float, bool, type(None), type])


@functools.lru_cache(256, typed=True)
def cached_job(step_keys: tuple[str, ...], option_names: tuple[str, ...], *values: Any) -> _native.Job:
    """Parses a job of one step. The values are separate arguments, so that the cache tells 1 from `True`."""
    step = dict(zip(step_keys, values, strict=False))
    options = dict(zip(option_names, values[len(step_keys) :], strict=True))
    return Call(options).parse(step)


class Call:
    """A job's options, with its inputs and the arrays that it fills."""

    #: A temporary file that holds an operand from memory, and that messages should not name.
    temporary_path: str | None = None
    #: Whether, as a shard, it does everything except its share of a product.
    prepares = False

    def __init__(self, options: Keys, notes: bool = True) -> None:
        self.options, self.notes = options, notes
        self.files: dict[str, Keys] = {}
        self.operands: dict[str, Csr | Described] = {}
        #: The caller's own arrays and matrices, before any conversion. No output may replace one.
        self.sources: list[Any] = []
        #: The caller's arrays that results are written to.
        self.outputs: list[Any] = []
        #: The matrices and folders whose temporary files must last until the job is over.
        self.kept_alive: list[object] = []

    def job(self, step: Keys) -> _native.Job:
        """Returns the job of one step. Parsing takes as long as a small product, so jobs are cached."""
        values = (*step.values(), *self.options.values())
        if self.files or not IMMUTABLE.issuperset(map(type, values)):
            return self.parse(step)
        return cached_job(tuple(step), tuple(self.options), *values)

    def parse(self, step: Keys) -> _native.Job:
        written = {"dtype": self.dtype(), "format": self.options.get("format")}
        written["with_ids"] = self.options.get("with_ids") or None
        return _native.Job({**self.settings(), "inputs": self.files, "step": [{**step, **written}]})

    def settings(self) -> Keys:
        """Returns the `resources` and `chunks` of its plan. An unknown option is an error."""
        refuse_unknown(self.options, OPTIONS)
        resources = {name: self.options.get(name) for name in RESOURCES}
        resources["device"] = device_name(resources["device"])
        return {"resources": resources, "chunks": {key: self.options.get(name) for name, key in CHUNKS.items()}}

    def input_job(self, keys: Keys) -> _native.Job:
        """Returns a job with no step, whose one input has these keys."""
        return _native.Job({**self.settings(), "inputs": {"x": keys}})

    def info(self, keys: Keys) -> Keys:
        """Returns what `spmill info --json` says of the input that has these keys."""
        found: Keys = json.loads(_native.info(self.input_job(keys)))
        return found

    def dtype(self) -> str | None:
        return dtype_name(self.options.get("dtype"))

    def resources(self) -> Keys:
        """Returns the options that auxiliary jobs, such as an import, inherit."""
        return {name: value for name, value in self.options.items() if name in RESOURCE_OPTIONS}

    def output(self, out: Any) -> Described:
        """Registers one of the caller's arrays as an output, and returns its description."""
        described = describe_out(out)
        self.outputs.append(described[0])
        return described

    @contextlib.contextmanager
    def hiding_temporary_path(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            hidden = ValueError(hide_path(str(error), self.temporary_path))
            vars(hidden).update(vars(error))
            if str(getattr(error, "path", "")) == self.temporary_path:
                vars(hidden)["path"] = None
            raise hidden from None

    def listener(self) -> Listener:
        return Listener(self.options.get("quiet", False), self.notes, self.temporary_path)

    def run(self, job: _native.Job, results: Mapping[str, Target], explain: bool = False) -> tuple[Report, list[Any]]:
        get = self.options.get
        reports = get("report"), get("trace"), get("picture")
        if self.outputs or self.sources:
            self.check_overlap(job, [path for path in reports if path])
        listener = self.listener()
        shard = None if get("shard") is None else (str(get("shard")), self.prepares)
        try:
            overwrite, update = bool(get("overwrite")), bool(get("update"))
            return _native.run(job, self.operands, results, listener, overwrite, reports, explain, shard, update)
        except ValueError as error:
            if TABLE_FILE in str(error):
                error.args = (hide_path(str(error), None),)
            raise
        finally:
            listener.clear()

    def write(self, step: Keys, path: Any) -> None:
        """Runs a job of one step, whose result goes to a path."""
        self.run(self.job({**step, "output": path}), {})

    def report(self, job: _native.Job, results: Mapping[str, Target], explain: bool = False) -> Keys:
        """Runs or explains a job, and returns its report as a dictionary."""
        report: Keys = json.loads(self.run(job, results, explain)[0].json())
        return report

    def forecast(self, job: _native.Job, results: Mapping[str, Target]) -> Keys:
        """Returns the report that `run` is expected to give."""
        return self.report(job, results, explain=True)

    def forecast_step(self, step: Keys, out: Any, is_sparse: bool = False) -> Keys:
        """The same for a job of one step, whose one result goes to the path or the array `out`, or else to memory."""
        if isinstance(out, PATHS):
            return self.forecast(self.job({**step, "output": out}), {})
        target: Target = self.output(out) if out is not None else "f32" if is_sparse else allocate
        return self.forecast(self.job(step), {step["name"]: target})

    def check_overlap(self, job: _native.Job, report_files: list[Any]) -> None:
        files = [*job.output_files(), *report_files]
        if not files and not self.outputs:
            return
        # The native module compares the addresses of the arrays that it is given. That is enough, and
        # much faster, where all of them are passed as they are and no output can be a file.
        passed = {id(each[0]) for each in self.operands.values() if type(each) is tuple}
        if not files and all(map(is_on_heap, self.outputs)) and passed.issuperset(map(id, self.sources)):
            return
        paths = [path for name, own in job.input_paths().items() if name not in self.operands for path in own]
        check_outputs(self.outputs, files, [*self.sources, *paths])

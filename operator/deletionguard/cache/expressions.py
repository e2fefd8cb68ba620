"""CEL, evaluated in this process. `cache.evaluator` runs it in one that can be killed."""

import functools
import re
from datetime import datetime
from typing import Any, Literal

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional

from deletionguard.api.resources import Obj

Use = Literal["check", "when"]


class ExpressionError(Exception):
    """It does not compile, or gave no boolean."""


@functools.cache
def _environment(use: Use) -> Any:
    variables = {"target": cel.Type.DYN, "request": cel.Type.DYN}
    if use == "check":
        variables = {
            "target": cel.Type.DYN,
            "objects": cel.Type.List(cel.Type.DYN),
            "now": cel.Type.TIMESTAMP,
        }
    # No strings extension: one line of it can build a hundred megabytes.
    return cel.NewEnv(variables=variables, extensions=[ext_optional.ExtOptional()])


@functools.lru_cache(maxsize=256)
def compiled(use: Use, expression: str) -> Any:
    try:
        program = _environment(use).compile(expression)
    except RuntimeError as error:
        raise ExpressionError(_cause(error)) from error
    if program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ExpressionError("it must give true or false")
    return program


def evaluate(use: Use, expression: str, data: Obj) -> bool:
    if "now" in data:
        data = {**data, "now": datetime.fromisoformat(data["now"])}
    try:
        result = compiled(use, expression).eval(data=data)
    except (RuntimeError, MemoryError) as error:
        raise ExpressionError(_cause(error)) from error
    # The library returns errors as values, and every value is truthy.
    if result.type() == cel.Type.ERROR:
        raise ExpressionError(_cause(result.value()))
    if result.type() != cel.Type.BOOL:
        raise ExpressionError("it must give true or false")
    return result.value() is True


def _cause(error: object) -> str:
    first = str(error).strip().partition("\n")[0]
    return re.sub(r"^([A-Z_]+: )+(<input>:)?", "", first)[:300] or "it ran out of memory"

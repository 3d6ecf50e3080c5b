"""Formulas in a case file. They are parsed and walked, and never run as Python."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name

AXES = ("x", "y", "z")
_LONGEST = 2000  # characters
_MOST_OPERATIONS = 300  # each may take a level of Python's stack
_ONE_ARGUMENT = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "sqrt")
_FUNCTIONS = {name: getattr(np, name) for name in (*_ONE_ARGUMENT, "log", "abs", "floor")}
_FUNCTIONS |= {"min": np.minimum, "max": np.maximum}
_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
    ast.Not: lambda truth: 1 - truth,
    ast.And: operator.mul,
    ast.Or: lambda one, other: one + other - one * other,
}
# Each comparison holds where its function, of the difference and of the slack, is above zero.
_COMPARISONS: dict[type, Callable] = {
    ast.Gt: lambda gap, slack: gap - slack,
    ast.Lt: lambda gap, slack: -gap - slack,
    ast.GtE: lambda gap, slack: slack + gap,
    ast.LtE: lambda gap, slack: slack - gap,
    ast.Eq: lambda gap, slack: slack - abs(gap),
    ast.NotEq: lambda gap, slack: abs(gap) - slack,
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Name, ast.Load)
_AS_TYPED = str.maketrans({"^": "**", "\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u03c0": "pi"})
_NUMPY = _FUNCTIONS | {"if": lambda test, yes, no: np.where(test > 0, yes, no)}

RESERVED = {"t", "pi", "self", *AXES, *_FUNCTIONS}


class Formula:
    """Arithmetic on numbers and on the `known` names. A condition counts as 1 or 0."""

    def __init__(self, source: str | float, known: Collection[str] = ()) -> None:
        self.text = str(source)
        self._tree = _parse(source) if isinstance(source, str) else ast.Constant(source)
        self.names = _names(self._tree)
        for name in self.names:
            if name not in known:
                raise unknown_name("name in a formula,", name, known)

    @property
    def is_uniform(self) -> bool:
        return not {*AXES} & {*self.names}

    @property
    def bare_names(self) -> list[str]:
        """Those that no factor or function converts, so that they have the unit of the whole."""
        return _bare_names(self._tree)

    def __call__(self, values: Mapping[str, Any], slack: float = 0.0) -> Any:
        """Its value. In comparisons, numbers within `slack` of each other are equal."""
        return _evaluate(self._tree, values, slack)

    def symbolic(self, position: Any, constant: Callable[[Callable, list[str]], Any]) -> Any:
        """As UFL. `constant(function, names)` stands in for each part that ignores position."""
        import ufl

        functions = {name: getattr(ufl, name) for name in _ONE_ARGUMENT}
        functions |= {"log": ufl.ln, "abs": abs, "min": ufl.min_value, "max": ufl.max_value}
        functions["if"] = lambda test, yes, no: ufl.conditional(ufl.gt(test, 0), yes, no)

        def leaf(node: Any) -> Any:
            if not {*AXES} & {*(names := _names(node))}:
                return constant(functools.partial(_evaluate, node), names)
            if isinstance(node, ast.Name):
                return position[node.id]
            if isinstance(getattr(node, "op", None), ast.Mod) or _called(node) == "floor":
                raise InputError(f"In {self.text!r}, % and floor cannot take a position.")
            if isinstance(getattr(node, "op", None), ast.Pow) and type(node.right) is ast.Constant:
                return _walk(node.left, leaf, functions, 0.0) ** node.right.value
            return None

        return _walk(self._tree, leaf, functions, 0.0)


def _parse(text: str) -> ast.expr:
    if len(text) > _LONGEST:
        raise InputError(f"A formula may have {_LONGEST} characters at most. Use a table.")
    try:
        tree = ast.parse(" ".join(text.translate(_AS_TYPED).split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"{text!r} is neither a number nor a formula. Write every * and ==, close each "
            "bracket, and leave units out."
        ) from None
    if sum(isinstance(n, ast.BinOp | ast.UnaryOp) for n in ast.walk(tree)) > _MOST_OPERATIONS:
        raise InputError(f"A formula may have {_MOST_OPERATIONS} operations at most. Use a table.")
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            name = _called(node)
            if name not in _FUNCTIONS:
                raise unknown_name("function", name, _FUNCTIONS)
            several = name in ("min", "max")
            if node.keywords or not node.args or (len(node.args) > 1) != several:
                raise InputError(
                    f"{name} takes {'two or more values' if several else 'one value'}."
                )
        elif not (
            isinstance(node, (*_SYNTAX, *_OPERATORS, *_COMPARISONS))
            or (isinstance(node, ast.Constant) and type(node.value) in (int, float))
        ):
            hint = " Write decimals with a point." * isinstance(node, ast.Tuple)
            raise InputError(f"{text!r} holds something other than arithmetic.{hint}")
    return tree


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _names(tree: ast.AST) -> list[str]:
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called}
    return sorted(names - {"pi"})


def _bare_names(node: Any) -> list[str]:
    if isinstance(node, ast.Name):
        return _names(node)
    if isinstance(node, ast.IfExp):
        parts: Sequence[ast.AST] = [node.body, node.orelse]
    elif isinstance(getattr(node, "op", None), ast.Add | ast.Sub | ast.UAdd | ast.USub):
        parts = list(ast.iter_child_nodes(node))
    else:
        parts = node.args if _called(node) in ("min", "max", "abs") else []
    return [name for part in parts for name in _bare_names(part)]


def _evaluate(tree: ast.expr, values: Mapping[str, Any], slack: float = 0.0) -> Any:
    def leaf(node: Any) -> Any:
        if isinstance(node, ast.Name):
            return np.float64(np.pi if node.id == "pi" else values[node.id])
        return np.float64(str(node.value)) if isinstance(node, ast.Constant) else None

    with np.errstate(all="ignore"):
        return _walk(tree, leaf, _NUMPY, slack)


def _walk(tree: ast.expr, leaf: Callable, functions: Mapping[str, Callable], slack: float) -> Any:
    """Combine the values of those nodes for which `leaf` has one."""

    def value(node: Any) -> Any:
        if (known := leaf(node)) is not None:
            return known
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](value(node.operand))
        if isinstance(node, ast.BoolOp):
            return functools.reduce(_OPERATORS[type(node.op)], map(value, node.values))
        if isinstance(node, ast.IfExp):
            return functions["if"](value(node.test), value(node.body), value(node.orelse))
        if isinstance(node, ast.Compare):
            pairs = itertools.pairwise(map(value, [node.left, *node.comparators]))
            truths = [
                functions["if"](_COMPARISONS[type(sign)](left - right, slack + 1e-300), 1.0, 0.0)
                for sign, (left, right) in zip(node.ops, pairs, strict=True)
            ]
            return functools.reduce(operator.mul, truths)
        function, arguments = functions[node.func.id], list(map(value, node.args))
        return functools.reduce(function, arguments) if arguments[1:] else function(*arguments)

    return value(tree)

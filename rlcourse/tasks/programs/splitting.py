"""Cutting asserts in two, so that what they expect never reaches the model's code.

In `assert set(common([1, 2], [2, 3])) == {2}`, the *probe* `set(common([1, 2], [2, 3]))` is
evaluated beside the model's code. The *condition* `_probe(0) == {2}` is evaluated elsewhere, on a
copy of the probe's value. What is a probe follows from the tests alone, and never from the answer,
so an answer gains nothing by defining `abs` or `math`.
"""

import ast
import builtins
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from rlcourse.tasks.programs.names import bound_names, changed_names, free_names

BUILTINS = frozenset(dir(builtins))
# These hold nothing that a test expects, and on an object of the answer's they run its methods.
CONVERSIONS = {"len", "str", "repr", "bool", "int", "float", "next", "isinstance"}
CONVERSIONS |= {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max"}
COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# Tests often leave these imports to the answer, which could then put anything in their place.
USUAL_IMPORTS = {"np": "import numpy as np", "numpy": "import numpy"}
USUAL_IMPORTS |= {
    name: f"from collections import {name}"
    for name in ("Counter", "OrderedDict", "defaultdict", "deque")
}


class CannotTest(ValueError):
    """A problem's tests are not of a kind that `unit-tests` can judge safely."""


@dataclass
class Test:
    """One assert, with the statements since the assert before it."""

    probes: list[str] = field(default_factory=list)
    condition: str = ""
    beside_the_code: list[str] = field(default_factory=list)  # statements that the probes need
    beside_the_condition: list[str] = field(default_factory=list)  # those that use no answer
    literal: tuple[object] | None = None  # x, if the condition is just `_probe(0) == x`


@dataclass
class Asserts:
    """A problem's tests. `prelude` has their imports and classes, which the code may use too."""

    prelude: list[str]
    tests: list[Test]


def split_asserts(statements: list[ast.stmt]) -> Asserts:
    """The tests in a row's statements, or `CannotTest`."""
    if any(isinstance(node, ast.NamedExpr) for node in _walk(statements)):
        raise CannotTest("its tests use :=")
    statements = [*_missing_imports(statements), *statements]
    defined = set().union(*map(bound_names, statements))
    from_the_answer = set().union(*map(free_names, statements)) - defined - BUILTINS
    splitter = _Splitter(from_the_answer or _shadowed_builtin(statements))
    for statement in statements:
        splitter.add(statement)
    return splitter.result()


class _Splitter:
    """Goes through the statements in order, and keeps track of which side has which name."""

    def __init__(self, from_the_answer: set[str]) -> None:
        self.theirs = from_the_answer  # names whose values depend on the answer
        self.lent: set[str] = set()  # the tests' own values that the answer may have changed
        self.prelude: list[str] = []
        self.tests = [Test()]
        self.statements: list[tuple[ast.stmt, Test]] = []
        self.sent: set[int] = set()  # which of the statements run beside the code

    def add(self, statement: ast.stmt) -> None:
        test = self.tests[-1]
        text = ast.unparse(statement)
        if isinstance(statement, ast.Assert):
            self._add_assert(statement, test)
        elif any(isinstance(node, ast.Assert) for node in ast.walk(statement)):
            raise CannotTest(f"it has an assert inside {_shown(statement)}")
        elif self._uses_the_answer(statement):
            self._refuse_a_comparison(statement)
            self._send_what_it_needs(statement)
            self.sent.add(len(self.statements))
            self.statements.append((statement, test))
            self.lent |= free_names(statement)
            self.theirs |= changed_names(statement)
        else:
            test.beside_the_condition.append(text)
            self.theirs -= bound_names(statement)
            self.lent -= bound_names(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef):
                self.prelude.append(text)
            else:
                self.statements.append((statement, test))

    def result(self) -> Asserts:
        if len(self.tests) == 1:
            raise CannotTest("its tests have no assert")
        for statement, test in (self.statements[i] for i in sorted(self.sent)):
            test.beside_the_code.append(ast.unparse(statement))
        return Asserts(self.prelude, self.tests[:-1])

    def _add_assert(self, statement: ast.Assert, test: Test) -> None:
        shown = _shown(statement)
        condition = self._without_probes(statement.test, test)
        if not test.probes:
            raise CannotTest(f"{shown} does not use the answer")
        test.condition = ast.unparse(condition)
        test.literal = _expected_literal(condition)
        self.tests.append(Test())

    def _without_probes(self, node: ast.AST, test: Test) -> ast.AST:
        """The node with each probe in it replaced by `_probe(i)`, and added to the test."""
        if self._is_probe(node):
            self._refuse_a_comparison(node)
            self._send_what_it_needs(node)
            self.lent |= free_names(node)
            test.probes.append(ast.unparse(node))
            return ast.parse(f"_probe({len(test.probes) - 1})", mode="eval").body
        if not (self._uses_the_answer(node) or free_names(node) & self._lent_variables()):
            return node
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, COMPREHENSIONS | ast.Lambda):
            return self._without_a_probe_to_loop_over(node, test)
        if self._uses_the_answer(node) and not isinstance(node, ast.BoolOp):
            # In `f(xs) == sorted(xs)` the right side keeps the tests' own xs, which f cannot touch.
            children = [child for child in children if self._uses_the_answer(child)]
        _replace_children(node, {id(c): self._without_probes(c, test) for c in children})
        return node

    def _without_a_probe_to_loop_over(self, node: ast.AST, test: Test) -> ast.AST:
        """In `all(x > 0 for x in f(3))` the probe is `f(3)`."""
        for loop in getattr(node, "generators", [])[:1]:
            loop.iter = self._without_probes(loop.iter, test)
        if self._uses_the_answer(node):
            raise CannotTest(f"{_shown(node)} calls the answer and judges it in one expression")
        return node

    def _is_probe(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self.theirs or name in self._lent_variables()
            case ast.Attribute(value=inner) | ast.Subscript(value=inner):
                return self._is_probe(inner)
            case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]) if (
                name in CONVERSIONS - self.theirs
            ):
                return all(map(self._is_probe, node.args))
            case ast.Call(func=function):
                return self._is_probe(function)
            case ast.BinOp(left=left, right=right) | ast.Compare(left, [ast.Is()], [right]):
                return all(self._is_probe(x) and self._uses_the_answer(x) for x in (left, right))
            case ast.ListComp(elt=element) | ast.SetComp(elt=element) | ast.GeneratorExp(element):
                return self._uses_the_answer(element) and self._is_probe(element)
        return False

    def _uses_the_answer(self, node: ast.AST) -> bool:
        return bool(free_names(node) & self.theirs)

    def _lent_variables(self) -> set[str]:
        """Those of the lent names that are variables, and not functions, classes or modules."""
        assigned = [s for s, _ in self.statements if isinstance(s, ast.Assign | ast.AnnAssign)]
        return self.lent & set().union(*map(bound_names, assigned))

    def _send_what_it_needs(self, node: ast.AST) -> None:
        """Have the earlier statements that made the node's variables run beside the code too."""
        needed = free_names(node)
        for i, (statement, _) in reversed(list(enumerate(self.statements))):
            if changed_names(statement) & needed:
                self.sent.add(i)
                if isinstance(statement, ast.Assign):
                    needed -= bound_names(statement)
                needed |= free_names(statement)

    def _refuse_a_comparison(self, node: ast.AST) -> None:
        """A comparison beside the code would show it the expected value, and trust its `==`."""
        in_a_helper = isinstance(node, ast.FunctionDef | ast.ClassDef)
        for inner in ast.walk(node):
            if not isinstance(inner, ast.Compare) or isinstance(inner.ops[0], ast.Is | ast.IsNot):
                continue
            # A helper's own variables may hold the answer's values too.
            for_equality = isinstance(inner.ops[0], ast.Eq | ast.NotEq)
            if self._uses_the_answer(inner) or (in_a_helper and for_equality):
                raise CannotTest(f"{_shown(inner)} compares where the model's code runs")


def _missing_imports(statements: list[ast.stmt]) -> list[ast.stmt]:
    """`import math`, if the tests use `math.isclose` and do not import it; and so on."""
    defined = set().union(*map(bound_names, statements))
    missing = set().union(*map(free_names, statements)) - defined
    lines = {USUAL_IMPORTS[name] for name in missing & USUAL_IMPORTS.keys()}
    modules = missing & sys.stdlib_module_names
    for node in _walk(statements):
        match node:
            case ast.Attribute(value=ast.Name(id=name)) if name in modules:
                lines.add(f"import {name}")
    return ast.parse("\n".join(sorted(lines))).body


def _shadowed_builtin(statements: list[ast.stmt]) -> set[str]:
    """Tests such as `assert sum(2, 3) == 5` name nothing else, so `sum` must be the answer's."""
    for statement in statements:
        if isinstance(statement, ast.Assert):
            tested = getattr(statement.test, "left", statement.test)
            calls = [node.func for node in ast.walk(tested) if isinstance(node, ast.Call)]
            names = [call.id for call in calls if isinstance(call, ast.Name)]
            return set(names[-1:]) & BUILTINS
    return set()


def _expected_literal(condition: ast.AST) -> tuple[object] | None:
    match condition:
        case ast.Compare(ast.Call(func=ast.Name(id="_probe")), [ast.Eq()], [expected]):
            try:
                return (ast.literal_eval(expected),)
            except (ValueError, TypeError):
                return None
    return None


def _replace_children(node: ast.AST, by_id: dict[int, ast.AST]) -> None:
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            setattr(node, name, [by_id.get(id(item), item) for item in value])
        else:
            setattr(node, name, by_id.get(id(value), value))


def _walk(statements: Iterable[ast.stmt]) -> Iterator[ast.AST]:
    for statement in statements:
        yield from ast.walk(statement)


def _shown(node: ast.AST) -> str:
    return f"`{ast.unparse(node).splitlines()[0][:80]}`"

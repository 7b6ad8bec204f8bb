"""Look for wrong answers that pass: `python -m tools.mutants [EXERCISES] [--seed SEED]`.

A mutant is an exercise's solution with one small change, such as `<` for `<=` or a missing
`.detach()`. This prints each mutant that the exercise's check passes. Most of them are right
answers in another form. Each of the others shows a case that the exercise lacks.
"""

import argparse
import ast
import copy
import inspect
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from rlcourse.grading import guard
from rlcourse.grading.behaviour import observe
from rlcourse.grading.catalogue import select
from rlcourse.grading.judge import Trial
from rlcourse.grading.source import needs
from rlcourse.grading.spec import Exercise, Function
from rlcourse.usercode.calls import TimeUp

OTHER_OPERATORS: dict[type, list[Any]] = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div],
    ast.Div: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt, ast.NotEq],
    ast.GtE: [ast.Gt, ast.LtE, ast.Eq],
    ast.Eq: [ast.NotEq, ast.GtE, ast.LtE],
    ast.NotEq: [ast.Eq, ast.Gt, ast.Lt],
}
CONFUSED = [
    ("sum", "mean"),
    ("min", "max"),
    ("amin", "amax"),
    ("minimum", "maximum"),
    ("any", "all"),
    ("std", "var"),
    ("softmax", "log_softmax"),
    ("ones_like", "zeros_like"),
]
OTHER_NAME = dict(CONFUSED) | {second: first for first, second in CONFUSED}


def replacements(node: ast.AST, parameters: Mapping[str, inspect.Parameter]) -> Iterator[ast.AST]:
    """What a learner might have written in place of this piece of code."""
    match node:
        case ast.BinOp(left, operator, right):
            yield from (left, right)
            for other in OTHER_OPERATORS.get(type(operator), []):
                yield ast.BinOp(left, other(), right)
        case ast.Compare(left, operators, rights):
            for i, comparison in enumerate(operators):
                for other in OTHER_OPERATORS.get(type(comparison), []):
                    yield ast.Compare(left, [*operators[:i], other(), *operators[i + 1 :]], rights)
        case ast.BoolOp(_, operands):
            yield from operands
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.IfExp(_, if_true, if_false):
            yield from (if_true, if_false)
        case ast.Constant(bool(truth)):
            yield ast.Constant(not truth)
        case ast.Constant(int(number) | float(number)):
            yield from (ast.Constant(number + 1), ast.Constant(number - 1))
        case ast.Attribute(owner, name) if name in OTHER_NAME:
            yield ast.Attribute(owner, OTHER_NAME[name], ast.Load())
        case ast.Name(name, ast.Load()) if name in parameters:
            yield from (ast.Name(other, ast.Load()) for other in parameters if other != name)
            if "Float" in str(parameters[name]):
                yield ast.parse(f"{name}.detach()", mode="eval").body
        case ast.Call(function, arguments, keywords):
            yield from arguments
            if isinstance(function, ast.Attribute):
                yield function.value
            for keyword in keywords:
                yield ast.Call(function, arguments, [k for k in keywords if k is not keyword])
        case ast.With(_, body):
            yield ast.If(ast.Constant(True), body, [])
        case ast.Assign() | ast.AugAssign() | ast.If() | ast.Expr(ast.Call()):
            yield ast.Pass()


def mutants(solution: Function) -> Iterator[tuple[str, Function]]:
    """Each mutant of a function or of a private helper that it calls, after its change in words."""
    helpers = [helper for helper in needs(solution)[1] if helper.__name__.startswith("_")]
    functions = [solution, *helpers]
    tree = ast.parse("\n".join(textwrap.dedent(inspect.getsource(f)) for f in functions))
    for function, definition in zip(functions, tree.body, strict=True):
        assert isinstance(definition, ast.FunctionDef)
        parameters = inspect.signature(function).parameters
        for statement, node in _pieces(definition):
            for new in replacements(node, parameters):
                changed = copy.deepcopy(tree, {id(node): new})  # `new` is taken for its copy
                namespace = dict(solution.__globals__)
                try:
                    with warnings.catch_warnings(action="ignore"):
                        exec(ast.unparse(ast.fix_missing_locations(changed)), namespace)
                except SyntaxError:  # such as a `*rows` that is no longer in a call
                    continue
                change = f"{_brief(node)}  →  {_brief(new)}    in  {_brief(statement)}"
                yield change, namespace[solution.__name__]


def _pieces(definition: ast.FunctionDef) -> Iterator[tuple[ast.stmt, ast.AST]]:
    """Each piece of code with its statement. No exercise asks for the refusal of bad input."""
    for statement in definition.body:
        nodes = list(ast.walk(statement))
        if not any(isinstance(node, ast.Raise) for node in nodes):
            yield from ((statement, node) for node in nodes)


def survivors(exercise: Exercise, seed: str) -> tuple[list[str], int]:
    """The changes that the exercise's cases do not notice, and the number that were tried."""
    cases = exercise.cases(seed)
    expected = [observe(exercise, exercise.solution, case) for case in cases]

    def passes(mutant: Function) -> bool:
        trials = (
            Trial(exercise, case, right, observe(exercise, mutant, case))
            for case, right in zip(cases, expected, strict=True)
        )
        try:
            return not guard.within(1, lambda: any(trial.fault for trial in trials))
        except TimeUp:
            return False

    tried = list(mutants(exercise.solution))
    return [change for change, mutant in tried if passes(mutant)], len(tried)


def _brief(node: ast.AST) -> str:
    return textwrap.shorten(ast.unparse(node), 90, placeholder=" …")


def main() -> None:
    """Print the mutants that pass."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exercises", nargs="*", help="Names or lessons; by default all.")
    parser.add_argument("--seed", default="0", help="Of the random cases.")
    options = parser.parse_args()
    passed = tried = 0
    for exercise in select(options.exercises):
        if exercise.goal or exercise.exhibit:  # one trains a model, and the other is a letter
            continue
        changes, count = survivors(exercise, options.seed)
        passed, tried = passed + len(changes), tried + count
        for change in changes:
            print(f"{exercise.name}: {change}", flush=True)
    print(f"{passed} of {tried} mutants pass.")


if __name__ == "__main__":
    main()

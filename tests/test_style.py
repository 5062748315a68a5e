"""The rules of the code's shape that no linter holds."""

import ast
from pathlib import Path

import glot_jax
from glot_jax.tasks.base import Task
from glot_jax.tasks.kinds import KINDS

LIBRARY = Path(glot_jax.__file__).parent


def places(is_found, but=None):
    found = []
    for file in sorted(LIBRARY.rglob("*.py")):
        if file.parent.name != but:
            nodes = ast.walk(ast.parse(file.read_bytes()))
            found += [f"{file.relative_to(LIBRARY)}:{node.lineno}" for node in nodes if is_found(node)]
    return found


def asks_for_one_of(classes):
    def is_found(node):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            asked = node.args[1]
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            asked = node.comparators[0]
        else:
            return False
        return any(isinstance(part, ast.Name) and part.id in classes for part in ast.walk(asked))

    return is_found


def test_only_tasks_ask_which_class_a_task_is():
    classes = {base.__name__ for kind in KINDS.values() for base in kind.__mro__ if issubclass(base, Task)}
    assert places(asks_for_one_of(classes), but="tasks") == []


def test_only_poolers_ask_which_class_a_pooler_is():
    classes = {"RecipePooler", "RecipeConfig", "OneLayer", *glot_jax.poolers.__all__} - {"PoolerConfig"}
    assert places(asks_for_one_of(classes), but="poolers") == []


def test_no_loop_stands_for_an_if():
    def is_found(node):
        if not isinstance(node, ast.For):
            return False
        may_be_nothing = isinstance(node.iter, ast.IfExp) and "()" in map(
            ast.unparse, (node.iter.body, node.iter.orelse)
        )
        return may_be_nothing or isinstance(node.body[-1], ast.Raise)

    assert places(is_found) == []

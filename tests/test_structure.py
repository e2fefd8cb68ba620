"""The shape of the code: how dense a function may be, and that names and lists agree."""

import ast
import functools
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from radon.complexity import cc_visit_ast

import deletionguard
from deletionguard.api.gates import SETTINGS_BY_TYPE, GateSettings
from deletionguard.deletions.gates import registry
from deletionguard.install.policies import POLICIES
from deletionguard.manager.parts import GATES

PACKAGE = Path(deletionguard.__file__).parent
MOST_COMPLEX = 15


@functools.cache
def nodes_by_file():
    return {
        path.relative_to(PACKAGE): list(ast.walk(ast.parse(path.read_bytes())))
        for path in sorted(PACKAGE.rglob("*.py"))
    }


def nodes(kinds):
    return [
        (file, node) for file, every in nodes_by_file().items() for node in every if isinstance(node, kinds)
    ]


def test_no_function_is_too_complex():
    """Radon counts a function inside another one separately, so each is measured here by itself."""
    complexity = {
        (f"{file.as_posix()} {function.name}", function.lineno): cc_visit_ast(function)[0].complexity
        for file, function in nodes((ast.FunctionDef, ast.AsyncFunctionDef))
    }
    assert max(complexity.values()) > 1
    too_complex = {name: count for (name, _), count in complexity.items() if count > MOST_COMPLEX}
    assert too_complex == {}


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file, definition in nodes(ast.ClassDef):
        files[definition.name.lstrip("_")].append(str(file))
    assert {name: where for name, where in files.items() if len(where) > 1} == {}


def test_the_registry_and_the_api_list_the_same_gates():
    preserving = {name for name, settings in SETTINGS_BY_TYPE.items() if settings.preserving}
    assert set(registry.PRESERVING) == preserving
    assert set(GATES.deciding) == set(SETTINGS_BY_TYPE) - preserving | {"unknown"}


def test_each_gates_settings_can_be_written_in_a_guard():
    unlisted = set(GateSettings.__subclasses__()) - set(SETTINGS_BY_TYPE.values())
    assert [settings.__name__ for settings in unlisted] == ["UnknownGate"]


def fields_set_by(node):
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        return [(ast.unparse(node.value), node.attr)]
    if not isinstance(node, ast.Call):
        return []
    if ast.unparse(node.func) == "setattr" and isinstance(node.args[1], ast.Constant):
        return [(ast.unparse(node.args[0]), node.args[1].value)]
    if isinstance(node.func, ast.Attribute) and node.func.attr == "model_copy":
        updates = [keyword.value for keyword in node.keywords if isinstance(keyword.value, ast.Dict)]
        keys = [key for update in updates for key in update.keys if isinstance(key, ast.Constant)]
        return [(ast.unparse(node.func.value), key.value) for key in keys]
    return []


def test_only_the_life_cycle_assigns_a_phase_or_a_state():
    assigned = {
        (str(file), f"{owner}.{field}")
        for file, node in nodes((ast.Attribute, ast.Call))
        for owner, field in fields_set_by(node)
        if field in ("phase", "state") and owner != "self"
    }
    assert ("cache/lifecycle.py", "volume.state") in assigned
    elsewhere = {(file, what) for file, what in assigned if file != "cache/lifecycle.py"}
    assert elsewhere <= {
        ("deletions/engine.py", "result.state"),  # A gate's result has no life cycle.
    }


def test_no_module_assigns_a_constant_twice():
    """A merge can do that, and the later one silently replaces the earlier."""
    twice = []
    for file, module in nodes(ast.Module):
        targets = [target for node in module.body if isinstance(node, ast.Assign) for target in node.targets]
        counts = Counter(target.id for target in targets if isinstance(target, ast.Name))
        twice += [(str(file), name) for name, count in counts.items() if count > 1]
    assert twice == []


def test_no_two_policies_share_a_name():
    assert len({policy.name for policy in POLICIES}) == len(POLICIES)


@pytest.mark.parametrize(
    "plan",
    [
        "saves/save.py",
        "saves/retention.py",
        "saves/manifests.py",
        "restores/restore.py",
        "restores/offer.py",
        "restores/rebuilt_claim.py",
        "restores/rebuilt_workload.py",
    ],
)
def test_no_plan_awaits_anything(plan):
    assert not any(isinstance(node, ast.Await | ast.AsyncFunctionDef) for node in nodes_by_file()[Path(plan)])


def test_no_test_package_hides_a_standard_module():
    """Pytest imports a folder that has an __init__.py under its bare name."""
    packages = {path.parent.name for path in Path(__file__).parent.glob("*/__init__.py")}
    assert "support" in packages
    assert packages & sys.stdlib_module_names == set()

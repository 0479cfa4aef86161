"""The import graph follows the layers of docs/architecture.md."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from support.sources import SOURCES

#: Each package may import only itself and the packages before it.
LAYERS = [
    *("_support", "sets", "games", "roads", "models"),
    *("learners", "equilibrium", "regret", "reporting", "runtime", "experiments"),
    *("envs", "cli", "__main__"),
]
TREES = {
    parts[:-1] if parts[-1] == "__init__" else parts: ast.parse(file.read_bytes())
    for parts, file in SOURCES.items()
    if parts != ("__init__",)
}


def iterate_imports(node, include_typing=True):
    """Yield each module that `node` imports from the package, with the imported name."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("omo_agents"):
        parent = tuple(node.module.split(".")[1:])
        for alias in node.names:
            submodule = (*parent, alias.name)
            yield submodule if submodule in TREES else parent, alias.name
    elif isinstance(node, ast.Import):
        for alias in node.names:
            if alias.name.startswith("omo_agents."):
                yield tuple(alias.name.split(".")[1:]), ""
    elif include_typing or not (
        isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test)
    ):
        for child in ast.iter_child_nodes(node):
            yield from iterate_imports(child, include_typing)


def get_layer(module):
    return 0 if module == ("jit",) else LAYERS.index(module[0])


def find_violations(trees):
    for module, tree in trees.items():
        for target, name in iterate_imports(tree):
            if not target or get_layer(target) > get_layer(module):
                yield f"{'.'.join(module)} imports {name} from the later layer {target}"
            elif target[0] != module[0] and name.startswith("_"):
                yield f"{'.'.join(module)} imports the private name {name}"


def find_cycle(trees):
    graph = {
        module: {target for target, _ in iterate_imports(tree, include_typing=False)}
        for module, tree in trees.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_imports_follow_layers():
    assert list(find_violations(TREES)) == []


def test_modules_have_no_import_cycle():
    assert find_cycle(TREES) is None


@pytest.mark.parametrize(
    ("module", "source"),
    [
        (("sets", "box"), "from omo_agents.games.base import Game"),
        (("games", "base"), "def load():\n    import omo_agents.roads.network"),
        (("regret", "sums"), "from omo_agents.sets.box import _clip"),
    ],
)
def test_layer_violation_is_detected(module, source):
    assert len(list(find_violations({module: ast.parse(source)}))) == 1


def test_cycle_through_function_level_import_is_detected():
    trees = {
        ("sets", "a"): ast.parse("from omo_agents.sets.b import B"),
        ("sets", "b"): ast.parse("def load():\n    from omo_agents.sets.a import A"),
    }
    assert find_cycle(trees)

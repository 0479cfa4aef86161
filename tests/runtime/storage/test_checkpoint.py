import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from support.mutations import QUICK

import omo_agents as omo
from omo_agents.learners.registry import LEARNER_ALIASES
from omo_agents.runtime.storage.checkpoint import read_identity, read_tree, write_tree
from omo_agents.runtime.storage.stored_names import STATE_FIELDS

DTYPES = st.sampled_from(["?", "u1", "<i4", ">i8", "<f4", "<f8", "<c16"])
ARRAYS = array_strategies.arrays(DTYPES, array_strategies.array_shapes(min_dims=0, min_side=0))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
FIELD_NAMES = st.sampled_from([*STATE_FIELDS, *STATE_FIELDS.values(), "custom.x", "shared", "é"])
TREES = st.recursive(
    SCALARS
    | ARRAYS
    | ARRAYS.map(np.transpose)
    | st.binary().map(bytearray)
    | st.floats(width=32).map(np.float32),
    lambda children: (
        st.lists(children, max_size=3)
        | st.lists(children, max_size=3).map(tuple)
        | st.dictionaries(st.text() | st.integers() | st.tuples(st.integers()), children)
        | st.dictionaries(FIELD_NAMES, children).map(lambda fields: omo.State(**fields))
    ),
    max_leaves=8,
)


def describe_tree(value):
    """Return a value that is equal only for equal types and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, omo.State | dict):
        return type(value), describe_tree([*getattr(value, "__dict__", value).items()])
    if isinstance(value, list | tuple):
        return type(value), [describe_tree(entry) for entry in value]
    return repr(value)


@QUICK
@given(tree=TREES)
def test_generated_state_round_trips(tree, tmp_path):
    path = tmp_path / "checkpoint.npz"
    with path.open("wb") as file:
        write_tree(file, tree, [], {"id": "a"})
    assert describe_tree(read_tree(path, [])) == describe_tree(tree)
    assert read_identity(path) == {"id": "a"}


def test_every_builtin_state_field_has_a_stored_name():
    classes = [*LEARNER_ALIASES, *omo.Learner.__subclasses__()]
    for learner_class in classes:
        classes += learner_class.__subclasses__()
    builtin = (c for c in classes if c.__module__.startswith("omo_agents."))
    assert {name for c in builtin for name in c.state_fields} <= set(STATE_FIELDS.values())

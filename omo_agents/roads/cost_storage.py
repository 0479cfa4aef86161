"""Converts link costs to and from the arrays that a checkpoint stores."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.errors import InputError
from omo_agents.roads.cost_terms import CustomTerm, PowerTerm, Term
from omo_agents.roads.costs import LinkCosts

_POWER_FIELDS = [field.name for field in fields(PowerTerm)]


def serialize_costs(costs: LinkCosts) -> dict[str, NDArray[Any]]:
    """Serialize `costs` for a checkpoint, without any custom function.

    Returns:
        The arrays that `deserialize_costs` takes.

    Raises:
        InputError: The costs are a sum of different custom functions.
    """
    powers = [term for term in costs.terms if isinstance(term, PowerTerm)]
    customs = [term for term in costs.terms if isinstance(term, CustomTerm)]
    if len({term.cost for term in customs}) > 1:
        raise InputError("link costs that sum several custom functions cannot be saved")
    return {
        "constant": costs.constant,
        "open": costs.open,
        "fixed": costs.fixed,
        "powers": np.array([[getattr(t, name) for name in _POWER_FIELDS] for t in powers]),
        "customs": np.array([[term.weight, term.capacity_ratio] for term in customs]),
    }


def deserialize_costs(
    arrays: Mapping[str, NDArray[Any]], like: LinkCosts | None = None
) -> LinkCosts:
    """Deserialize costs.

    Args:
        arrays: The result of `serialize_costs`.
        like: The costs from which the stored ones were derived. They supply `capacity` and
            any custom function.

    Returns:
        The stored costs.

    Raises:
        InputError: The stored costs are custom, and `like` has no custom function.
    """
    terms: list[Term] = [PowerTerm(*rows) for rows in arrays["powers"]]
    templates = [term for term in (like.terms if like else ()) if isinstance(term, CustomTerm)]
    if len(arrays["customs"]) and not templates:
        raise InputError("these link costs are custom: pass the original costs as like=")
    terms += [
        replace(templates[0], weight=weight, capacity_ratio=ratio)
        for weight, ratio in arrays["customs"]
    ]
    constant, capacity = arrays["constant"], like.capacity if like else None
    # Format 1 checkpoints have no "fixed" array.
    fixed = arrays.get("fixed", like.fixed if like else 0 * constant)
    tables = [table for table in (arrays["powers"], arrays["customs"]) if len(table)]
    vectors = [fixed, arrays["open"], *(table[0, 0] for table in tables)]
    if constant.ndim != 1 or any(vector.shape != constant.shape for vector in vectors):
        raise InputError(f"arrays must all have one entry for each of {len(constant)} links")
    return LinkCosts(constant, tuple(terms), arrays["open"], fixed, capacity)

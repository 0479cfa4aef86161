"""The schema of `actor_options`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from omo_agents._support.errors import InputError
from omo_agents._support.validation import StrictModel, validate_table

type _Amount = Annotated[float, Field(ge=0)]


class _ActorOptions(StrictModel):
    """The options of `ray.remote` that are compatible with the reservation and the replay log."""

    num_cpus: _Amount | None = None
    num_gpus: _Amount | None = None
    memory: _Amount | None = None
    resources: dict[str, _Amount] | None = None
    accelerator_type: str | None = None
    label_selector: dict[str, str] | None = None
    runtime_env: dict[str, Any] | None = None


def validate_actor_options(options: object) -> dict[str, Any]:
    """Return `options` as a dict, or raise `InputError` if a key or value is invalid."""
    if not isinstance(options, Mapping):
        raise InputError(
            f'actor_options must be a dict, such as {{"num_gpus": 1}}; got {options!r:.60}'
        )
    model = validate_table(_ActorOptions, dict(options), "actor_options")
    return model.model_dump(exclude_none=True)

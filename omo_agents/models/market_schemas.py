"""The keys that the [game] table of an experiment file may have, for each model."""

from typing import Annotated, Any, Literal

from pydantic import Field

from omo_agents._support.validation import StrictModel

type Name = Annotated[str, Field(min_length=1)]
type Count = Annotated[int, Field(ge=1)]
type NonNegative = Annotated[float, Field(ge=0)]
type Positive = Annotated[float, Field(gt=0)]
type Bound = Annotated[float, Field(allow_inf_nan=True)]
type Matrix = Annotated[list[list[float]], Field(min_length=1)]


class GameTable(StrictModel):
    model: str


class Example(GameTable):
    example: Literal[1, 2]


class RandomNetworkSchema(GameTable):
    seed: int = Field(0, ge=0)
    service_providers: Count = 3
    network_providers: Count = 2
    markets: Count = 2
    example: None = None  # Declared so that a misspelling of it gets a suggestion.


class ServiceProvider(StrictModel):
    name: Name
    production_cost: NonNegative


class Route(StrictModel):
    name: Name | None = None
    service_provider: Name
    network_provider: Name
    market: Name
    demand_intercept: NonNegative
    demand_slope: NonNegative
    cross_slopes: dict[str, NonNegative] = Field(default_factory=dict)
    quality_slope: NonNegative
    transport_quadratic: Positive
    transport_linear: NonNegative
    opportunity_cost: Positive


class CustomNetworkSchema(GameTable):
    service_providers: list[ServiceProvider] = Field(min_length=1)
    network_providers: list[Name] = Field(min_length=1)
    markets: list[Name] = Field(min_length=1)
    routes: list[Route] = Field(min_length=1)


class RandomChainSchema(GameTable):
    seed: int = Field(0, ge=0)
    firms: Count = 3
    plants: Count = 2
    warehouses: Count = 2
    markets: Count = 1
    example: None = None


class Firm(StrictModel):
    name: Name
    emission_weight: NonNegative = 1.0


class Demand(StrictModel):
    firm: Name
    market: Name
    intercept: NonNegative
    slope: NonNegative
    cross_slopes: dict[str, NonNegative] = Field(default_factory=dict)


class Curve(StrictModel):
    quadratic: NonNegative = 0.0
    linear: NonNegative = 0.0


class ChainLink(StrictModel):
    firm: Name
    start: Name = Field(alias="from")
    end: Name = Field(alias="to")
    name: str = ""
    capacity: Positive
    flow_cost: Curve
    frequency_cost: Curve
    flow_emissions: Curve = Field(default_factory=Curve)
    frequency_emissions: Curve = Field(default_factory=Curve)


class CustomChainSchema(GameTable):
    firms: list[Firm] = Field(min_length=1)
    markets: list[Name] = Field(min_length=1)
    demands: list[Demand] = Field(min_length=1)
    links: list[ChainLink] = Field(min_length=1)


class SharedConstraints(StrictModel):
    matrix: Matrix
    limit: list[float]


class Affine(GameTable):
    matrix: Matrix
    offset: list[float]
    players: list[dict[str, Any]] = Field(min_length=1)
    shared_constraints: SharedConstraints | None = None


class Player(StrictModel):
    name: Name
    set: str
    dimension: Count = 1
    start: float | list[float] | None = None


class BoxPlayer(Player):
    low: Bound | list[Bound]
    high: Bound | list[Bound]


class SimplexPlayer(Player):
    dimension: Count
    total: Positive = 1.0


class BallPlayer(Player):
    radius: Positive = 1.0
    middle: float | list[float] = 0.0


class Bimatrix(GameTable):
    payoffs: Matrix
    column_payoffs: Matrix | None = None
    players: list[Name] = Field(default_factory=lambda: ["row", "column"])
    start: dict[str, list[float]] | None = None

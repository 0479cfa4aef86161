"""Builders of users' project files."""

from pathlib import Path

GAME_FILE = """
from pathlib import Path

import numpy as np
from params import SCALE

import omo_agents as omo

offset = SCALE * np.loadtxt(Path(__file__).with_name("offset.dat"))
game = omo.AffineGame([[2, 1], [1, 2]], offset, {"a": omo.Orthant(1), "b": omo.Orthant(1)})
"""


def write_network(directory, suffix="csv", demand=3000):
    Path(directory).mkdir(parents=True, exist_ok=True)
    links = "from,to,free_flow_time,capacity\na,b,4,1800\nb,c,5,1800\na,c,15,900\n"
    Path(directory, f"links.{suffix}").write_text(links)
    Path(directory, f"od.{suffix}").write_text(f"origin,destination,demand\na,c,{demand}\n")


def write_game_code(directory):
    """Write game.py, which imports params.py and reads offset.dat."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "game.py").write_text(GAME_FILE)
    Path(directory, "params.py").write_text("SCALE = 1\n")
    Path(directory, "offset.dat").write_text("-9 -12\n")


def read_files(directory):
    """Return the content of each file in `directory` that is not hidden."""
    paths = Path(directory).iterdir()
    return {p.name: p.read_bytes() for p in paths if p.is_file() and not p.name.startswith(".")}

"""The package's source files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
#: Each source file, by the components of its module name below `omo_agents`.
SOURCES = {
    file.relative_to(ROOT).with_suffix("").parts[top == "omo_agents" :]: file
    for top in ("omo_agents", "envs", "learners")
    for file in sorted(ROOT.glob(f"{top}/**/*.py"))
}

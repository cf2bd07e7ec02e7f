"""What the four Agents share. Each runs in the workspace, so the paths are relative to it."""

import csv
import json
import math
from pathlib import Path

Tour = list[int]

with open("user_inputs/cities.csv", newline="") as rows:
    CITIES = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(rows)]


def distance(one: int, other: int) -> float:
    return math.dist(CITIES[one], CITIES[other])


def length(tour: Tour) -> float:
    return sum(distance(tour[index - 1], city) for index, city in enumerate(tour))


def load(name: str) -> Tour:
    return [int(city) for city in json.loads(Path(name).read_text())]


def load_scores() -> dict[int, float]:
    """The best length so far, by round. Round 0 is the first tour."""
    path = Path("scores.json")
    scores = json.loads(path.read_text()) if path.exists() else {}
    return {int(number): float(score) for number, score in scores.items()}


def save(name: str, value: object) -> None:
    """Whole or not at all, since a turn that is cut off is attempted again."""
    draft = Path(f"{name}.new")
    draft.write_text(json.dumps(value))
    draft.replace(name)

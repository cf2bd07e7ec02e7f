"""Main: after each batch, asks for another or publishes the report."""

import json
import subprocess
import sys
from pathlib import Path

from tours import CITIES, load, load_scores

WORTH_ANOTHER_BATCH = 0.01


def call(capability: str, **arguments: object) -> None:
    """Inside a turn, sarctl acts as that turn."""
    command = ["sarctl", "call", capability, json.dumps(arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def write_report(scores: list[float]) -> None:
    points = " ".join(f"{CITIES[city][0]},{CITIES[city][1]}" for city in load("best.json"))
    Path("tour.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="-10 -10 1020 1020">'
        f'<polygon points="{points}" fill="none" stroke="teal" stroke-width="4"/></svg>\n'
    )
    rows = "".join(f"| {number} | {score:.0f} |\n" for number, score in enumerate(scores))
    Path("report.md").write_text(
        f"# A round trip through {len(CITIES)} cities\n\n![The best tour](tour.svg)\n\n"
        f"| Round | Length |\n|---|---|\n{rows}"
    )


inbox = json.load(sys.stdin)
scores = [score for _, score in sorted(load_scores().items())]
gain = 1 - scores[-1] / scores[-1 - inbox["loops"]["shorten"]["iterations"]] if len(scores) > 1 else 1.0

if not scores:
    call("route_to_agent", target="plan", assignment="Lay out a first tour.")
elif gain >= WORTH_ANOTHER_BATCH:
    call("route_to_agent", target="improve", assignment="Keep shortening the tour.")
    print(f"This batch gained {gain:.1%}, so another is worth trying.")
else:
    write_report(scores)
    call("publish_artifact", path="report.md", title="Report", kind="report")
    call("publish_artifact", path="tour.svg", title="The best tour", kind="figure")
    call("select_display", primary={"path": "report.md"}, items=[{"path": "tour.svg"}])
    call("complete_project", rationale=f"The tour went from {scores[0]:.0f} to {scores[-1]:.0f}.")
    print(f"This batch gained {gain:.1%}, so the search has settled.")

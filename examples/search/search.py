"""Submits a grid in its first turn, and reports the best setting when it is woken."""

import json
import subprocess
import sys
from itertools import product
from typing import Any

WIDTHS = (2, 12)
LEARNING_RATES = (0.001, 0.03, 0.1)


def call(tool: str, **arguments: object) -> Any:
    command = ["sarctl", "--json", "call", tool, json.dumps(arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["output"]


def submit_grid() -> None:
    submitted = [
        call(
            "experiment_submit",
            request_id=f"width {width}, rate {rate}",
            command=["python3", "user_inputs/train.py", str(width), str(rate)],
        )
        for width, rate in product(WIDTHS, LEARNING_RATES)
    ]
    call("experiment_defer", experiment_ids=[each["experiment_id"] for each in submitted])
    print(f"{len(submitted)} trainings are submitted.")


def report(experiments: list[Any]) -> None:
    best = max(experiments, key=lambda each: each["metrics"].get("accuracy", 0))
    print(f"The best is {best['request_id']}: {best['metrics']}")


inbox = json.load(sys.stdin)
if "context" in inbox:
    report(inbox["experiments"])
else:
    submit_grid()

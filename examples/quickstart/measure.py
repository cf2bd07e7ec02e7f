"""Checks the proposal and keeps the best tour. A non-zero exit is a failed turn."""

import json
import sys

from tours import CITIES, length, load, load_scores, save

inbox = json.load(sys.stdin)
round_number: int = inbox["loops"]["shorten"]["totalIterations"]

proposal = load("proposal.json")
if sorted(proposal) != list(range(len(CITIES))):
    sys.exit("The proposal does not visit every city exactly once.")

best = min(proposal, load("best.json"), key=length) if round_number > 0 else proposal
save("best.json", best)
save("scores.json", load_scores() | {round_number: length(best)})
print(f"The best tour is {length(best):.0f} long.")

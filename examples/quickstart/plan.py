"""Proposes the cities in the order of the file. Its stdout is its handoff."""

from tours import CITIES, save

save("proposal.json", list(range(len(CITIES))))
print(f"Proposed the {len(CITIES)} cities in the order given.")

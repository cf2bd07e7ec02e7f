"""Makes one pass of 2-opt: reverses every stretch of the best tour whose reversal shortens it."""

from itertools import combinations

from tours import distance, load, save

tour = load("best.json")
reversals = 0
for start, end in combinations(range(1, len(tour)), 2):
    before, first, last, after = tour[start - 1], tour[start], tour[end], tour[(end + 1) % len(tour)]
    if distance(before, last) + distance(first, after) < distance(before, first) + distance(last, after):
        tour[start : end + 1] = reversed(tour[start : end + 1])
        reversals += 1

save("proposal.json", tour)
print(f"Reversed {reversals} stretches.")

"""Trains a network with one hidden layer to tell a ring from what lies inside and outside it."""

import json
import math
import os
import random
import sys
from pathlib import Path

EPOCHS = 60
Sample = tuple[float, float, int]


def draw(count: int) -> list[Sample]:
    points = [(random.uniform(-2, 2), random.uniform(-2, 2)) for _ in range(count)]
    return [(x, y, int(0.7 < math.hypot(x, y) < 1.6)) for x, y in points]


class Network:
    def __init__(self, width: int) -> None:
        self.hidden = [[random.gauss(0, 1) for _ in range(3)] for _ in range(width)]
        self.output = [0.0] * width
        self.bias = 0.0

    def forward(self, x: float, y: float) -> tuple[list[float], float]:
        units = [math.tanh(a * x + b * y + c) for a, b, c in self.hidden]
        logit = self.bias + sum(weight * unit for weight, unit in zip(self.output, units))
        return units, (1 + math.tanh(logit / 2)) / 2

    def learn(self, sample: Sample, rate: float) -> None:
        x, y, label = sample
        units, guess = self.forward(x, y)
        step = rate * (label - guess)
        for index, unit in enumerate(units):
            back = step * self.output[index] * (1 - unit * unit)
            self.hidden[index] = [w + back * v for w, v in zip(self.hidden[index], (x, y, 1))]
            self.output[index] += step * unit
        self.bias += step

    def accuracy(self, samples: list[Sample]) -> float:
        return sum(round(self.forward(x, y)[1]) == label for x, y, label in samples) / len(samples)


random.seed(0)
training, held_out = draw(600), draw(400)
network, learning_rate = Network(int(sys.argv[1])), float(sys.argv[2])
for epoch in range(1, EPOCHS + 1):
    for each in training:
        network.learn(each, learning_rate)
    if epoch % 10 == 0:
        print(f"epoch {epoch}: {network.accuracy(training):.3f} on the training data")

metrics = {"accuracy": network.accuracy(held_out)}
Path(os.environ["SAR_EXPERIMENT_DIR"], "metrics.json").write_text(json.dumps(metrics))

"""Steps for the agents of examples/curiosity.py to reach a given model error, over 20 worlds."""

import runpy
from pathlib import Path

import numpy as np
from common import show

N_WORLDS, N_STEPS = 20, 6000


def run(options):
    example = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "curiosity.py"))
    table = {}
    for agent in example["WHIMS"]:
        steps = [example["steps_to_goal"](example["explore"](agent, seed, N_STEPS)[0]) for seed in range(N_WORLDS)]
        table[agent] = {"median steps": np.median(steps), "fewest": min(steps), "most": max(steps)}
        table[agent]["times the curious agent's"] = np.median(steps) / table["curious"]["median steps"]
    show(f"Steps to a model error of {example['GOAL']}", table)

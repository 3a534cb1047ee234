"""A training run's whole state, as one file that is replaced atomically."""

import copy
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .evaluate import USUAL_CALIBRATION
from .recipes import RECIPES
from .spec import Spec


@dataclass
class Checkpoint:
    recipe: str
    spec: Spec
    network: nn.Module
    #: A running average of `network`, always in eval mode. This is what is exported.
    average: nn.Module = field(init=False)
    optimisers: list[Optimizer] = field(init=False)
    steps: int = 0
    #: How much of the schedule is done, from 0 to 1.
    progress: float = 0.0
    #: See `Outcome.calibration`.
    calibration: tuple[float, ...] = USUAL_CALIBRATION
    #: `average` as it was after each third of the schedule, until the finish blends them.
    thirds: list[dict[str, Tensor]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.optimisers = RECIPES[self.recipe].optimisers(self.network)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["peak_lr"] = group["lr"]

    def restarted(self) -> "Checkpoint":
        """A new run that starts from this one's averaged weights."""
        self.network.load_state_dict(self.average.state_dict())
        return Checkpoint(self.recipe, self.spec, self.network)

    def save(self, path: Path) -> None:
        state = {
            "recipe": self.recipe,
            "spec": self.spec.text,
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "counters": (self.steps, self.progress, self.calibration),
            "thirds": self.thirds,
        }
        partial = path.with_name(path.name + ".partial")
        torch.save(state, partial)
        partial.replace(path)

    @classmethod
    def load(cls, path: Path, device: str = "cpu") -> Self:
        try:
            state = torch.load(path, device, weights_only=True)
            spec = Spec(state["spec"])
        except (EOFError, KeyError, RuntimeError, UnpicklingError) as error:
            raise ValueError(f"{path} is not a checkpoint that `train` wrote") from error
        network = RECIPES[state["recipe"]].network(spec, False).to(device)
        network.load_state_dict(state["network"])
        loaded = cls(state["recipe"], spec, network, *state["counters"])
        loaded.thirds = state["thirds"]
        loaded.average.load_state_dict(state["average"])
        for optimiser, saved in zip(loaded.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        return loaded

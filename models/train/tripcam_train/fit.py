"""The training loop: warm-up, then a linear decay to zero over a number of epochs or minutes.

The last tenth is a finish, with few mosaics, no dropout and the recipe's final loss. It starts from
the mean of the weights after each third of the rest, unless that is worse on the held-out pictures.
"""

import copy
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from .augment import Augmenter, Batch
from .checkpoint import Checkpoint
from .data import Dataset
from .evaluate import evaluate
from .recipes import RECIPES

_WARM_UP_STEPS = 100
_SAVE_SECONDS = 120
_REPORTS = 10
_FINISH = 0.9


@dataclass(frozen=True)
class Schedule:
    """`minutes`, when given, replaces `epochs`."""

    epochs: float
    minutes: float | None
    batch: int
    bfloat16: bool


def fit(run: Checkpoint, train: Dataset, held: Dataset, schedule: Schedule, path: Path) -> None:
    """Trains `run` to the end of its schedule, saving it at `path` as it goes."""
    torch.manual_seed(run.steps)
    augmenter = Augmenter(train, run.spec.size, seed=run.steps)
    last = saved = time.monotonic()
    mean_loss = None
    style = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, initial=run.progress, bar_format=style, mininterval=1) as bar:
        while run.progress < 1:
            mosaic_share = 0.5 if run.progress < _FINISH else 0.2
            loss = step(run, augmenter.batch(schedule.batch, mosaic_share), schedule.bfloat16)
            now, before = time.monotonic(), run.progress
            if schedule.minutes:
                # A machine that slept has not trained meanwhile.
                gained = min(now - last, 60) / (60 * schedule.minutes)
            else:
                gained = schedule.batch / (schedule.epochs * len(train))
            run.progress, last = min(before + gained, 1.0), now
            mean_loss = loss if mean_loss is None else 0.98 * mean_loss + 0.02 * loss
            epoch = run.steps * schedule.batch / len(train)
            bar.set_postfix_str(f"epoch {epoch:.1f}, loss {mean_loss:.3f}", refresh=False)
            bar.update(min(gained, 1 - bar.n))
            if any(before < _FINISH * share <= run.progress for share in (1 / 3, 2 / 3, 1)):
                run.thirds.append(copy.deepcopy(run.average.state_dict()))
            if before < _FINISH <= run.progress:
                _blend_thirds(run, held)
            if len(held) and int(_REPORTS * run.progress) > int(_REPORTS * before):
                bar.write(f"epoch {epoch:.1f}: held-out mAP {review(run, held):.1f}")
            if now - saved > _SAVE_SECONDS or run.progress == 1:
                run.save(path)
                saved = now


def review(run: Checkpoint, held: Dataset) -> float:
    """Calibrates the run's scores, and returns its mAP."""
    outcome = evaluate(run.average, run.spec, held)
    if not run.spec.softmax:
        run.calibration = outcome.calibration()
    return outcome.mean_average_precision()


def _blend_thirds(run: Checkpoint, held: Dataset) -> None:
    # On little data, the earlier weights have forgotten less of ImageNet.
    last = run.thirds[-1]
    mean = {name: torch.stack([t[name] for t in run.thirds]).float().mean(0) for name in last}

    def merit(weights: dict[str, torch.Tensor]) -> float:
        run.average.load_state_dict(weights)
        return review(run, held) if len(held) else 0.0

    best = max(mean, last, key=merit)
    run.network.load_state_dict(best)
    run.average.load_state_dict(best)
    run.thirds.clear()


def step(run: Checkpoint, batch: Batch, bfloat16: bool) -> float:
    """One update of the network and its average. Returns the loss."""
    recipe, finishing = RECIPES[run.recipe], run.progress >= _FINISH
    for module in run.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.train(not finishing)
    x = run.spec.normalise(batch.pixels).to(next(run.network.parameters()).device)
    offsets, logits = run.network(x.bfloat16() if bfloat16 and recipe.takes_bfloat16 else x)
    loss = (recipe.final_loss if finishing else recipe.loss)(
        run.spec, offsets.cpu(), logits.cpu(), batch
    )
    run.network.zero_grad()
    torch.autograd.backward(loss)
    torch.nn.utils.clip_grad_norm_(run.network.parameters(), 5, error_if_nonfinite=True)
    run.steps += 1
    rate = min(run.steps / _WARM_UP_STEPS, 1) * (1 - run.progress)
    for optimiser in run.optimisers:
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * rate
        optimiser.step()
    averages = run.average.state_dict()
    for name, value in run.network.state_dict().items():
        if value.is_floating_point():
            averages[name].lerp_(value, min(1.0, 12 / run.steps + 0.01 * finishing))
    return loss.item()

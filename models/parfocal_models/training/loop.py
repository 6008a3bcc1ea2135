"""The one optimisation loop. A run that resumes from a checkpoint takes the very steps it would have taken."""

import io
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from parfocal_models.errors import ModelError
from parfocal_models.training.runs import TrainingRun, replace_file

Batch = TypeVar("Batch")
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 1e-4

    def rate_at(self, step: int) -> float:
        warm_up = math.ceil(_WARM_UP_SHARE * self.steps)
        if step < warm_up:
            return self.learning_rate * (step + 1) / warm_up
        return self.learning_rate * (1 + math.cos(math.pi * (step - warm_up) / (self.steps - warm_up))) / 2


def optimise(
    model: nn.Module,
    batches_from: Callable[[int], Iterator[Batch]],
    loss_of: Callable[[Batch, int], Tensor],
    schedule: Schedule,
    run: TrainingRun,
) -> None:
    """Train `model` in place. `batches_from(n)` yields the batches of step n onwards."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    device = trainable[0].device
    optimiser = torch.optim.AdamW(trainable, weight_decay=schedule.weight_decay, fused=True)
    random = torch.cuda if device.type == "cuda" else torch.random
    checkpoint, first_step = run.folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, "cpu", weights_only=True)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        random.set_rng_state(saved["random"])
        first_step = saved["step"]

    in_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    saved_at = time.monotonic()
    for step, batch in enumerate(batches_from(first_step), first_step):
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        optimiser.zero_grad()
        try:
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = loss_of(batch, step)
            torch.autograd.backward(loss)
        except torch.OutOfMemoryError as error:
            raise ModelError("A batch does not fit in the GPU's memory. Lower the batch size.") from error
        if not loss.isfinite():
            raise ModelError("Training diverged. Lower the learning rate.")
        optimiser.step()
        if time.monotonic() - saved_at >= run.checkpoint_every_s:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "random": random.get_rng_state()}
            torch.save(state | {"step": step + 1}, buffer := io.BytesIO())
            replace_file(checkpoint, buffer.getbuffer())
            saved_at = time.monotonic()
        run.report((step + 1) / schedule.steps)
    model.eval()

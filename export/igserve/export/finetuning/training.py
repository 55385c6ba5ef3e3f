"""The run itself, on transformers' Trainer."""

import logging
import math
import random
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

from igserve.export.errors import ExportError
from igserve.export.finetuning.base import Base
from igserve.export.finetuning.corpus import Example, digest_of
from igserve.export.finetuning.datasets import DevRows, TrainingRows, collate
from igserve.export.finetuning.objectives import Objective
from igserve.export.finetuning.workspace import Workspace
from igserve.export.staging import naming_write_failures
from igserve.runtime.models.device import choose_device
from igserve.runtime.models.precision import is_faster_in_bfloat16

log = logging.getLogger(__name__)

_WARM_UP_SHARE = 0.1
_WEIGHT_DECAY = 0.01
_REPORT_SECONDS = 30
_SAVE_SECONDS = 300
_SAMPLE_SCORED = 200


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    windows_per_page: int
    seed: int


class Trained(NamedTuple):
    labels: list[str]
    epoch: int  # that was kept, from 1
    result: str  # in words
    warning: str | None


def train(
    base: Base,
    objective: Objective,
    examples: Sequence[Example],
    dev: Sequence[Example],
    recipe: Recipe,
    workspace: Workspace,
    device_name: str,
) -> Trained:
    """Without a dev set, the result is that of a sample of the training set."""
    device, labels = choose_device(device_name), base.give_head(objective)
    data = {"training_set": digest_of(examples), "dev_set": digest_of(dev)}
    settings = {"base": base.source, "policy": base.model.config.igserve} | data | asdict(recipe)
    scored = dev or random.Random(0).sample(examples, min(len(examples), _SAMPLE_SCORED))
    targets = [objective.targets(example, labels) for example in examples]
    rows = TrainingRows(examples, targets, recipe.windows_per_page, recipe.batch_size, recipe.seed)
    scored_rows = DevRows(scored, objective, labels)
    with (
        naming_write_failures(workspace.folder, "; make room, and repeat the command"),
        workspace.resuming(settings) as last,
    ):
        trainer = _trainer(base, rows, scored_rows if dev else None, recipe, device, workspace.folder)
        trainer.add_callback(_Overseer(rows, objective))
        precision = "bfloat16 products" if trainer.args.bf16 else "float32"
        log.info("%s on %s, in %s", f"resuming from {last}" if last else "training", device.type, precision)
        log.info("if it is stopped, the same command resumes it")
        trainer.train(resume_from_checkpoint=str(last) if last else None)
        state = trainer.state
        figure: Any = state.best_metric if dev else scored_rows.score(trainer.predict(scored_rows))["figure"]
        base.rescale_logits(objective.scale, objective.shift)
        workspace.deliver(base.save)
    epoch = round(state.best_global_step / state.max_steps * recipe.epochs) if state.best_global_step else recipe.epochs
    result = f"{objective.in_words(figure)} on {'the dev set' if dev else f'{len(scored):,} of its training inputs'}"
    if figure > (guessing := objective.figure_of_guessing(scored, labels)):
        return Trained(labels, epoch, result, None)
    warning = f"that is no better than always guessing {objective.guess}, which gets {objective.in_words(guessing)}"
    return Trained(labels, epoch, result, warning)


class _Arguments(hf.TrainingArguments):
    @property
    def train_batch_size(self) -> int:
        """Several GPUs share one batch. With one each, the steps and so the warm-up would depend on the machine."""
        return self.per_device_train_batch_size


def _trainer(
    base: Base, rows: TrainingRows, dev: DevRows | None, recipe: Recipe, device: torch.device, folder: Path
) -> hf.Trainer:
    arguments = _Arguments(
        output_dir=str(folder),
        num_train_epochs=recipe.epochs,
        per_device_train_batch_size=recipe.batch_size,
        per_device_eval_batch_size=recipe.batch_size,
        train_sampling_strategy="sequential",
        learning_rate=recipe.learning_rate,
        warmup_steps=int(_WARM_UP_SHARE * recipe.epochs * len(rows) / recipe.batch_size),
        weight_decay=_WEIGHT_DECAY,
        seed=recipe.seed,
        use_cpu=device.type == "cpu",
        bf16=is_faster_in_bfloat16(device),
        eval_strategy="epoch" if dev else "no",
        save_strategy="epoch",
        save_total_limit=1,  # and the best
        load_best_model_at_end=dev is not None,
        metric_for_best_model="figure" if dev else None,
        logging_strategy="epoch",
        logging_nan_inf_filter=False,
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = hf.Trainer(
        base.model,
        arguments,
        data_collator=partial(collate, has_token_types=base.reader.format.special.second_type > 0),
        train_dataset=rows,
        eval_dataset=dev,
        compute_metrics=dev.score if dev else None,
    )
    trainer.remove_callback(hf.PrinterCallback)
    return trainer


class _Overseer(hf.TrainerCallback):
    """Draws each epoch's rows, and reports and saves by the clock: a step may take a millisecond or a minute."""

    def __init__(self, rows: TrainingRows, objective: Objective) -> None:
        self._rows, self._objective = rows, objective

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._started = self._reported = self._saved = time.monotonic()
        self._first_step = state.global_step

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._rows.draw(state.global_step * state.num_train_epochs // state.max_steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step * state.num_train_epochs % state.max_steps:  # an epoch's end is saved once it is scored
            control.should_save |= time.monotonic() > self._saved + _SAVE_SECONDS
            control.should_log |= time.monotonic() > self._reported + _REPORT_SECONDS

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        figures, self._reported = details["logs"], time.monotonic()
        if "eval_figure" in figures:
            result = self._objective.in_words(figures["eval_figure"])
            log.info("epoch %d: %s on the dev set", round(state.epoch), result)
        if "loss" in figures:
            if not math.isfinite(figures["loss"]):
                raise ExportError(f"the loss is no longer finite: delete {args.output_dir}, and lower --learning-rate")
            pace = (self._reported - self._started) / (state.global_step - self._first_step)
            left = timedelta(seconds=round(pace * (state.max_steps - state.global_step)))
            log.info("epoch %.2f of %d: loss %.3f, %s left", state.epoch, args.num_train_epochs, figures["loss"], left)

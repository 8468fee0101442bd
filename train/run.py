"""One training run, from a collection of studies to a model file."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import random
from collections.abc import Sequence
from pathlib import Path

import torch

from ..convert import Architecture, Checkpoint, Tokenizer, write_model
from ..convert.checkpoint import NOT_FOR_DIAGNOSIS
from ..convert.drafts import Ngrams, draft_table
from ..convert.networks import Ratchet
from ..convert.stored_model import read_ratchet
from ..data import Collection, DataError, Study
from . import checkpoint_folder, tagging
from .cards import inherited, limits_of
from .composed_reports import ComposedReports, phrasebook_for, require_english
from .data.targets import has_sections, whole_reports
from .data.text import filled_to, fit_tokenizer
from .distil import distil
from .distributed import Workers, join_workers
from .end_to_end import train_end_to_end
from .engine import weights_of
from .frozen_encoder import train_on_frozen_encoder
from .imagenet import load_densenet
from .loop import Plan, Schedule
from .recipes import Recipe, Stage
from .tags_to_text import train_wording
from .thresholds import told_tags
from .validation import judge_reports, split_for_choosing
from .views import with_views_read

_log = logging.getLogger(__name__)


def train(
    collection: Collection,
    recipe: Recipe,
    output: Path,
    folder: Path,
    *,
    device: str = "auto",
    card: dict[str, str] | None = None,
) -> None:
    """Trains on the train split and chooses on the val split. The same `folder` resumes."""
    studies = [study for study in collection.studies if study.split != "test"]
    with (
        join_workers(device) as workers,
        checkpoint_folder.claim(folder, recipe.settings(), studies)
        if workers.leads
        else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", workers.device.type, workers.size)
        studies = with_views_read(
            studies, recipe.architecture.views, folder / "views.json", workers
        )
        run = _Run(recipe, *split_for_choosing(studies), folder, workers)
        run.train()
        if workers.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


class _Run:
    def __init__(
        self,
        recipe: Recipe,
        training: list[Study],
        validation: list[Study],
        folder: Path,
        workers: Workers,
    ) -> None:
        self.recipe, self.folder, self.workers = recipe, folder, workers
        self.training, self.validation = training, validation
        self.start = read_ratchet(recipe.start) if recipe.start else None
        if self.start:
            arch, self.tokenizer = recipe.architecture, self.start.tokenizer
        else:
            arch, self.tokenizer = _fit_to_data(recipe, training)
        if not has_sections(training):
            arch = dataclasses.replace(arch, impression_token=None)
        self.encoder = self.tokenizer.encoder()
        self.drafts: Sequence[Ngrams] = ()

        torch.manual_seed(0)
        self.network = Ratchet(arch, recipe.dropout)
        if self.start:
            self.network.load_weights(self.start.weights)
        elif recipe.imagenet:
            load_densenet(self.network.encoder, recipe.imagenet)
        self.network.to(workers.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self) -> None:
        recipe, network, workers = self.recipe, self.network, self.workers
        if recipe.tagging:
            require_english(self.training)
        if recipe.teacher and not recipe.imagenet:
            images = [image.path for study in self.training for image in study.images]
            steps = recipe.distillation_steps
            schedule = Schedule(min(steps, recipe.most_steps or steps), 2e-3)
            checkpoint = self.folder / "encoder.pt"
            distil(
                network.encoder, network.arch, recipe.teacher, images, schedule, checkpoint, workers
            )
        if recipe.tagging:
            self._train_in_stages(recipe.tagging)
        else:
            targets = whole_reports(self.training, network.arch, self.encoder, recipe.raw_text)
            self.drafts = draft_table(target.tokens for target in targets)
            plan = self._plan(recipe.writing, len(targets), "writer.pt")
            method = train_on_frozen_encoder if recipe.frozen_encoder else train_end_to_end
            method(network, targets, plan, self._judge)

    def _train_in_stages(self, stage: Stage) -> None:
        network, studies = self.network, self.training
        if not self.start:
            tagging.start_from_prevalence(network, studies)
        tags, thresholds = network.arch.tags, tagging.tagger_of(network).thresholds
        told_before = told_tags(tags, thresholds)
        tagging.train_tagger(network, studies, self._plan(stage, len(studies), "tagger.pt"))
        tagging.set_thresholds(network, self.validation, self.workers)

        is_trial = bool(self.recipe.most_steps)
        book = phrasebook_for(studies, tags, thresholds, told_before=told_before, is_trial=is_trial)
        reports = ComposedReports(book, network.arch, self.encoder)
        self.drafts = reports.draft_table(random.Random(0))
        plan = self._plan(self.recipe.writing, len(studies), "writer.pt")
        train_wording(network, reports, plan, self._judge)

    def checkpoint(self) -> Checkpoint:
        network = self.network
        return Checkpoint(
            network.arch, weights_of(network), self.tokenizer, self._card(), self.drafts
        )

    def _plan(self, stage: Stage, studies: int, file: str) -> Plan:
        schedule = stage.schedule(studies, self.recipe.most_steps)
        return Plan(schedule, stage.batch_size, self.folder / file, self.workers, bool(self.start))

    def _judge(self) -> float:
        return judge_reports(self.checkpoint(), self.recipe.precision, self.validation)

    def _card(self) -> dict[str, str]:
        recipe = self.recipe
        card = {
            "source": f"Trained by the '{recipe.name}' recipe",
            "data": f"{len(self.training):,} studies.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
        }
        if recipe.tagging:
            thresholds = tagging.tagger_of(self.network).thresholds
            card["limits"] = limits_of(told_tags(self.network.arch.tags, thresholds))
        if self.start:
            card = inherited(card, self.start.card)
        elif imagenet := recipe.imagenet or recipe.teacher:
            card["source"] += f", from the ImageNet model {Path(imagenet).name}"
        return {"name": recipe.name, **card, "source": f"{card['source']}."}


def _fit_to_data(recipe: Recipe, studies: Sequence[Study]) -> tuple[Architecture, Tokenizer]:
    """A new model's tokenizer, sections and tags."""
    size = recipe.architecture.vocabulary_size
    tokenizer, section_break = fit_tokenizer(studies, size, raw=recipe.raw_text)
    if recipe.full_vocabulary:
        tokenizer = filled_to(size, tokenizer)
    tags = tagging.choose_tags(studies) if recipe.tagging else ()
    if recipe.tagging and not tags:
        raise DataError(
            f"the '{recipe.name}' recipe learns from findings, but no tag or report names a common "
            "one. Use --preset paper."
        )
    arch = dataclasses.replace(
        recipe.architecture,
        vocabulary_size=len(tokenizer.tokens),
        impression_token=section_break,
        tags=tags,
    )
    return arch, tokenizer

"""One training run, from a collection of studies to a model file."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from ..convert import Architecture, Checkpoint, Tokenizer, write_model
from ..convert.checkpoint import NOT_FOR_DIAGNOSIS
from ..convert.drafts import Ngrams, draft_table
from ..convert.networks import Ratchet
from ..convert.stored_model import read_ratchet
from ..data import Collection
from . import checkpoint_folder
from .calibrating import choose_findings, require_cases
from .cards import about_findings, inherited
from .composed_reports import ComposedReports, sample_texts
from .data.targets import has_sections, whole_reports
from .data.text import fit_tokenizer
from .distributed import Workers, join_workers
from .end_to_end import train_end_to_end
from .engine import weights_of
from .frozen_encoder import train_on_frozen_encoder
from .imagenet import load_densenet
from .lessons import Lessons, Sources, common_findings, rows_of, start_head
from .loop import Plan
from .observing import carry_on, study_logits, train_observing
from .recipes import Recipe, Stage
from .states_to_text import train_wording
from .validation import joined, judge_reports, split_each
from .views import views_cache, with_views_read

_log = logging.getLogger(__name__)
_EYES = ("encoder.", "projection.")


def train(
    collections: Sequence[Collection],
    recipe: Recipe,
    output: Path,
    folder: Path,
    *,
    device: str = "auto",
    card: dict[str, str] | None = None,
) -> None:
    """Trains on the train splits and chooses on the val splits. The same `folder` resumes."""
    sources = [[study for study in each.studies if study.split != "test"] for each in collections]
    with (
        join_workers(device) as workers,
        checkpoint_folder.claim(folder, recipe.settings(), joined(sources))
        if workers.leads
        else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", workers.device.type, workers.size)
        sources = [
            with_views_read(studies, recipe.architecture.views, views_cache(folder, index), workers)
            for index, studies in enumerate(sources)
        ]
        run = _Run(recipe, *split_each(sources), folder, workers)
        if recipe.observing:
            run.train_in_stages(recipe.observing)
        else:
            run.train_on_reports()
        if workers.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


class _Run:
    network: Ratchet
    tokenizer: Tokenizer

    def __init__(
        self, recipe: Recipe, training: Sources, validation: Sources, folder: Path, workers: Workers
    ) -> None:
        self.recipe, self.folder, self.workers = recipe, folder, workers
        self.training, self.validation = training, validation
        self.studies = joined(training)
        self.start = read_ratchet(recipe.start) if recipe.start else None
        self.drafts: Sequence[Ngrams] = ()

    def train_on_reports(self) -> None:
        recipe = self.recipe
        if self.start:
            arch, self.tokenizer = recipe.architecture, self.start.tokenizer
        else:
            arch = self._fit_tokenizer(recipe.architecture)
        if not has_sections(
            [study for study in self.studies if study.findings or study.impression]
        ):
            arch = dataclasses.replace(arch, impression_token=None)
        self._begin(arch)
        targets = whole_reports(self.studies, arch, self.tokenizer.encoder(), recipe.raw_text)
        self.drafts = draft_table(target.tokens for target in targets)
        plan = self._plan(recipe.writing, len(targets), "writer.pt")
        method = train_on_frozen_encoder if recipe.frozen_encoder else train_end_to_end
        method(self.network, targets, plan, self._judge)

    def train_in_stages(self, stage: Stage) -> None:
        recipe, is_trial = self.recipe, bool(self.recipe.most_steps)
        earlier = recipe.architecture.observations
        names = common_findings(self.training, also=earlier)
        if not (is_trial or earlier):
            require_cases(self.validation, names)
        # The wide head also learns findings that will not be reported, which helps the others.
        self._begin(dataclasses.replace(recipe.architecture, tags=()))
        seeing, head = self.network, nn.Linear(recipe.architecture.width, len(names))
        known = (
            rows_of(seeing.head.evidence, [each.name for each in earlier]) if seeing.head else {}
        )
        start_head(head, names, known)
        carry_on(seeing, self.folder)
        plan = self._plan(stage, len(self.studies), "observer.pt")
        train_observing(seeing, head, Lessons.of(self.training, names), plan)
        logits = study_logits(seeing, head, joined(self.validation), self.workers)
        findings = choose_findings(self.validation, names, logits, earlier, is_trial)

        arch = dataclasses.replace(seeing.arch, observations=findings)
        keeps_words = [each.name for each in earlier] == [each.name for each in findings]
        if self.start and keeps_words:
            self.tokenizer = self.start.tokenizer
        else:
            arch = self._fit_tokenizer(arch, sample_texts(names, len(self.studies)))
        self._build(arch)
        kept = weights_of(seeing).items()
        self.network.load_weights({n: w for n, w in kept if keeps_words or n.startswith(_EYES)})
        assert self.network.head, "it has findings"
        start_head(
            self.network.head.evidence, [each.name for each in findings], rows_of(head, names)
        )

        reports = ComposedReports(self.studies, arch, self.tokenizer.encoder())
        self.drafts = reports.draft_table(random.Random(0))
        plan = self._plan(recipe.writing, len(self.studies), "wording.pt")
        train_wording(self.network, self.studies, reports, plan)

    def checkpoint(self) -> Checkpoint:
        network = self.network
        return Checkpoint(
            network.arch, weights_of(network), self.tokenizer, self._card(), self.drafts
        )

    def _build(self, arch: Architecture) -> None:
        torch.manual_seed(0)
        self.network = Ratchet(arch, self.recipe.dropout).eval()
        self.network.to(self.workers.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _begin(self, arch: Architecture) -> None:
        """Builds the network, with the weights that the recipe starts from."""
        self._build(arch)
        if self.start:
            weights = self.start.weights.items()
            self.network.load_weights({n: w for n, w in weights if not n.startswith("tagger.")})
        elif self.recipe.imagenet:
            load_densenet(self.network.encoder, self.recipe.imagenet)

    def _fit_tokenizer(self, arch: Architecture, more: Sequence[str] = ()) -> Architecture:
        size, raw = arch.vocabulary_size, self.recipe.raw_text
        self.tokenizer, section_break = fit_tokenizer(self.studies, size, raw=raw, more=more)
        if self.recipe.full_vocabulary:
            self.tokenizer = self.tokenizer.filled_to(size)
        return dataclasses.replace(
            arch, vocabulary_size=len(self.tokenizer.tokens), impression_token=section_break
        )

    def _plan(self, stage: Stage, studies: int, file: str) -> Plan:
        schedule = stage.schedule(studies, self.recipe.most_steps)
        return Plan(schedule, stage.batch_size, self.folder / file, self.workers, bool(self.start))

    def _judge(self) -> float:
        return judge_reports(self.checkpoint(), self.recipe.precision, joined(self.validation))

    def _card(self) -> dict[str, str]:
        recipe = self.recipe
        card = {
            "source": f"Trained by the '{recipe.name}' recipe",
            "data": f"{len(self.studies):,} studies.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
            **about_findings(self.network.arch.observations, len(joined(self.validation))),
        }
        if self.start:
            card = inherited(card, self.start.card)
        elif recipe.imagenet:
            card["source"] += f", from the ImageNet model {Path(recipe.imagenet).name}"
        return {"name": recipe.name, **card, "source": f"{card['source']}."}

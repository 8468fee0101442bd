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
from ..convert.model_file import read_ratchet
from ..convert.networks import Ratchet
from ..text_encoder import TextEncoder
from . import tagging, work
from .data import Collection, DataError, Study
from .distil import distil
from .end_to_end import train_end_to_end
from .engine import load_on_cpu
from .imagenet import load_densenet
from .loop import Schedule
from .phrasebook import Phrasebook
from .recipes import Recipe, Stage
from .scores.quick import quick_scores, sections_of
from .targets import has_sections, whole_reports
from .team import Team, join_team
from .text import SECTION_BREAK, sentences_of, train_tokenizer
from .views import with_views_read
from .wording import Lessons, train_wording

_log = logging.getLogger(__name__)
_MOST_VALIDATION_STUDIES = 2000
_REPORTS_FOR_DRAFTS = 2000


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
        join_team(device) as team,
        work.claim(folder, recipe, studies) if team.leads else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", team.device.type, team.size)
        studies = with_views_read(studies, recipe.architecture.views, folder / "views.json", team)
        run = _Run(recipe, *_split(studies), folder, team)
        run.train()
        if team.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


def _split(studies: Sequence[Study]) -> tuple[list[Study], list[Study]]:
    """The studies to learn from and those to choose on, which are a tenth of the patients if the
    data names none."""
    rng = random.Random(0)
    held_out = {study.patient for study in studies if study.split == "val"}
    if not held_out:
        patients = sorted({study.patient for study in studies})
        held_out = set(rng.sample(patients, -(-len(patients) // 10)))
        _log.info("There is no val split, so %d patients are held out as one", len(held_out))
    training = [study for study in studies if study.patient not in held_out]
    validation = [study for study in studies if study.patient in held_out]
    if not training:
        raise DataError("the train split has no study with a readable frontal view.")
    return training, rng.sample(validation, min(len(validation), _MOST_VALIDATION_STUDIES))


class _Run:
    def __init__(
        self,
        recipe: Recipe,
        training: list[Study],
        validation: list[Study],
        folder: Path,
        team: Team,
    ) -> None:
        self.recipe, self.folder, self.team = recipe, folder, team
        self.training, self.validation = training, validation
        self.start = read_ratchet(recipe.start) if recipe.start else None
        if self.start:
            arch, self.tokenizer = recipe.architecture, self.start.tokenizer
        else:
            arch, self.tokenizer = _fit_to_data(recipe, training)
        if not has_sections(training):
            arch = dataclasses.replace(arch, impression_token=None)
        self.encoder = TextEncoder(self.tokenizer.tokens, self.tokenizer.merges)
        self.drafts: Sequence[Ngrams] = ()

        torch.manual_seed(0)
        self.network = Ratchet(arch, recipe.dropout)
        if self.start:
            self.network.load_weights(self.start.weights)
        elif recipe.imagenet:
            load_densenet(self.network.encoder, recipe.imagenet)
        self.network.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self) -> None:
        recipe, network, team = self.recipe, self.network, self.team
        if recipe.teacher and not recipe.imagenet:
            images = [image.path for study in self.training for image in study.images]
            schedule = Schedule(self._capped(recipe.distillation_steps), 2e-3)
            checkpoint = self.folder / "encoder.pt"
            distil(
                network.encoder, network.arch, recipe.teacher, images, schedule, checkpoint, team
            )
        network.train()
        if self.start:  # a model file has lost its statistics: they are folded into its weights
            for module in network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

        if recipe.tagging:
            self._train_in_stages(recipe.tagging)
        else:
            targets = whole_reports(self.training, network.arch, self.encoder, recipe.raw_text)
            self.drafts = draft_table(target.tokens for target in targets)
            plan = self._plan(recipe.writing, len(targets), "writer.pt")
            train_end_to_end(network, targets, *plan, self._judge)

    def _train_in_stages(self, stage: Stage) -> None:
        network, studies = self.network, self.training
        if not self.start:
            tagging.start_from_prevalence(network, studies)
        told_before = tagging.told_tags(network)
        tagging.train_tagger(network, studies, *self._plan(stage, len(studies), "tagger.pt"))
        tagging.set_thresholds(network, self.validation, self.team)

        truth = tagging.true_tags(studies, network.arch.tags)
        book = Phrasebook(studies, truth, tagging.told_tags(network))
        _require_words(book, self.recipe)
        tagging.tell_only(network, book.tags)
        level = logging.INFO if book.tags else logging.WARNING
        _log.log(level, "The model can report: %s", ", ".join(book.tags) or "no finding at all")
        _log.info("Where it finds none of them, it writes: %s", " ".join(book.stock))
        if lost := [tag for tag in told_before if tag not in book.tags]:
            _log.warning("The model will no longer report: %s", ", ".join(lost))

        lessons = Lessons(book, network.arch, self.encoder)
        examples = lessons.draw(_REPORTS_FOR_DRAFTS, random.Random(0))
        self.drafts = draft_table(lesson.tokens for lesson in examples)
        plan = self._plan(self.recipe.writing, len(studies), "writer.pt")
        train_wording(network, lessons, *plan, self._judge)

    def checkpoint(self) -> Checkpoint:
        weights = {
            name: tensor.cpu().numpy()
            for name, tensor in self.network.state_dict().items()
            if tensor.is_floating_point()
        }
        return Checkpoint(self.network.arch, weights, self.tokenizer, self._card(), self.drafts)

    def _plan(self, stage: Stage, studies: int, file: str) -> tuple[Schedule, int, Path, Team]:
        steps = self._capped(stage.steps_for(studies))
        schedule = Schedule(steps, stage.learning_rate, stage.weight_decay, stage.constant_rate)
        return schedule, stage.batch_size, self.folder / file, self.team

    def _capped(self, steps: int) -> int:
        return min(steps, self.recipe.most_steps or steps)

    def _judge(self) -> float:
        """What the real engine writes for the validation split, by its findings and its words."""
        model = load_on_cpu(self.checkpoint(), self.recipe.precision, torch.get_num_threads())
        reports = model.generate_many([[i.path for i in s.images] for s in self.validation])
        written = list(map(sections_of, reports))
        scores = quick_scores(self.validation, written)
        _log.info(
            "Validation: finding F1 %.3f, BLEU-4 %.3f, %d distinct reports for %d studies",
            *(scores.finding_f1, scores.bleu4, scores.distinct_reports, len(written)),
        )
        return round(scores.finding_f1 + scores.bleu4, 2)  # less is noise, and then the later wins

    def _card(self) -> dict[str, str]:
        recipe = self.recipe
        card = {
            "source": f"Trained by the '{recipe.name}' recipe",
            "data": f"{len(self.training):,} studies.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
        }
        if recipe.tagging:
            told = "; ".join(tagging.told_tags(self.network)) or "nothing"
            card["limits"] = f"It can report only: {told}. All else is stock text, never checked."
        if self.start:  # what bound the first model binds this one
            first = self.start.card
            card["source"] = f"Fine-tuned from '{first.get('name')}'"
            card["data"] += f" Before that: {first.get('data')}"
            card["licence"] += f" Also: {first.get('licence')}"
        elif imagenet := recipe.imagenet or recipe.teacher:
            card["source"] += f", from the ImageNet model {Path(imagenet).name}"
        return {"name": recipe.name, **card, "source": f"{card['source']}."}


def _require_words(book: Phrasebook, recipe: Recipe) -> None:
    """A model that could only ever call an image normal must not be written."""
    if not book.stock:
        raise DataError(
            "training in stages needs English findings, but found no sentence such as 'The lungs "
            "are clear.' Use --preset paper."
        )
    if not book.tags and not recipe.most_steps:  # a trial is too short to learn any
        raise DataError(
            "the model would report no finding at all: none was seen well enough, with five "
            "positives in the val split and a few plain sentences in the train split. "
            "Add studies, or use --preset paper."
        )


def _fit_to_data(recipe: Recipe, studies: Sequence[Study]) -> tuple[Architecture, Tokenizer]:
    """A new model's tokenizer, sections and tags."""
    sections = (text for study in studies for text in (study.findings, study.impression))
    texts = (" ".join(sentences_of(text, raw=recipe.raw_text)) for text in sections)
    tokenizer = train_tokenizer(texts, recipe.architecture.vocabulary_size)
    (section_break,) = TextEncoder(tokenizer.tokens, tokenizer.merges).encode(SECTION_BREAK)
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

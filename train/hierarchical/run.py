"""One training run of a hierarchical model, from a collection of studies to a model file."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import random
from collections.abc import Sequence
from pathlib import Path

import torch

from ...convert import HierarchicalArchitecture, HierarchicalCheckpoint, Tokenizer, write_model
from ...convert.checkpoint import NOT_FOR_DIAGNOSIS
from ...convert.drafts import Ngrams
from ...convert.hierarchical.networks import Hierarchical
from ...convert.model_file import read_model
from ...images import read_image
from ...loading import find_model
from ...text_encoder import TextEncoder
from .. import tagging, work
from ..choosing import judge_reports, split_for_choosing
from ..data import Collection, DataError, Study
from ..engine import weights_of
from ..lessons import Lessons, limits_of, phrasebook_for
from ..loop import Plan
from ..recipes import Stage
from ..scores.abnormality import true_abnormality
from ..team import Team, join_team
from ..text import fit_tokenizer
from ..thresholds import told_tags
from ..views import with_views_named
from . import ranking
from .abnormality import train_abnormality
from .lung_boxes import read_lung_boxes
from .lungs import mean_overlap, train_lung_finder
from .nih import nih_examples, read_nih
from .pictures import Cropped
from .pretraining import Examples, pretrain
from .recipe import HierarchicalRecipe
from .teacher import Teacher
from .triplets import train_embedder
from .writing import train_writing

_log = logging.getLogger(__name__)
_LEAST_TAG_SHARE = 0.005
_NOT_FINDINGS = ("normal", "no indexing")


def train(
    collection: Collection,
    recipe: HierarchicalRecipe,
    output: Path,
    folder: Path,
    *,
    device: str = "auto",
    card: dict[str, str] | None = None,
) -> None:
    """Trains on the train split and chooses on the val split. The same `folder` resumes."""
    studies = [study for study in collection.studies if study.split != "test"]
    settings = recipe.settings() | {"abnormal studies": int(true_abnormality(studies)[0].sum())}
    with (
        join_team(device) as team,
        work.claim(folder, settings, studies) if team.leads else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", team.device.type, team.size)
        run = _Run(recipe, studies, folder, team)
        run.train()
        if team.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


class _Run:
    def __init__(
        self, recipe: HierarchicalRecipe, studies: Sequence[Study], folder: Path, team: Team
    ) -> None:
        self.recipe, self.folder, self.team = recipe, folder, team
        self.lung_boxes = recipe.lung_boxes and read_lung_boxes(recipe.lung_boxes)
        self.nih = recipe.nih and read_nih(recipe.nih)
        studies = with_views_named(studies, recipe.architecture.views, folder / "views.json", team)
        self.training, self.validation = split_for_choosing(studies)

        abnormal, self.rule = true_abnormality(self.training)
        if abnormal.all() or not abnormal.any():
            raise DataError(
                f"ADNet needs normal and abnormal studies, but {abnormal.sum()} of the "
                f"{len(abnormal)} in the train split are abnormal: such a study {self.rule}."
            )
        arch, self.tokenizer = _fit_to_data(recipe.architecture, self.training)
        tags = tagging.tag_labels(self.training, arch.tags)
        self.labels = torch.cat([torch.from_numpy(abnormal)[:, None], tags], dim=1)
        self.drafts: Sequence[Ngrams] = ()
        torch.manual_seed(0)
        self.network = Hierarchical(recipe.ablated(arch), recipe.dropout).eval().to(team.device)

    def train(self) -> None:
        recipe, network, folder, team = self.recipe, self.network, self.folder, self.team
        self._train_lung_finder()
        training = Cropped.of(network, self.training, folder / "crops", team)
        validation = Cropped.of(network, self.validation, folder / "crops", team)
        labels = training.by_image(self.labels)

        if self.nih:
            examples = nih_examples(network, self.nih, folder, team)
        else:
            abnormal = labels[:, 0].nonzero()[:, 0].tolist()
            maps = Teacher().maps(training.crops)
            examples = Examples(training.crops, labels, maps, abnormal, distils=True)
        images, studies = len(examples.crops), len(self.training)
        pretrain(network, examples, self._plan(recipe.pretraining, images, "crfenet"))
        train_embedder(network, examples, self._plan(recipe.triplets, images, "triplets"))
        plan = self._plan(recipe.abnormality, len(labels), "adnet")
        train_abnormality(network, training, labels, validation, plan)
        ranking.train_ranking(network, training, self._plan(recipe.ranking, studies, "tcnet"))
        ranking.set_thresholds(network, validation)

        arch, thresholds = network.arch, network.tagger.thresholds
        book = phrasebook_for(
            self.training, arch.tags, thresholds, is_trial=bool(recipe.most_steps)
        )
        lessons = Lessons(book, arch, TextEncoder(self.tokenizer.tokens, self.tokenizer.merges))
        self.drafts = lessons.draft_table(random.Random(0))
        plan = self._plan(recipe.writing, studies, "rgnet" if arch.impression_layers else "rgnet-1")
        train_writing(network, training, lessons, plan, self._judge)

    def _train_lung_finder(self) -> None:
        network = self.network
        if not self.lung_boxes:
            _log.info("There are no --lung-boxes, so the bundled model's lung finder is kept")
            weights = read_model(find_model("hierarchical")).weights
            network.load_weights({n: w for n, w in weights.items() if n.startswith("lungs.")})
            return
        boxes, held_out = self.lung_boxes
        images = [image for study in self.training for image in study.images]
        train_lung_finder(
            network, boxes, images, self._plan(self.recipe.lungs, len(boxes), "lungs")
        )
        found = [network.find_lungs(read_image(box.path)) for box in held_out]
        overlap = mean_overlap(found, held_out)
        _log.info(
            "Lung boxes: mean IoU %.3f on %d images of patients held out", overlap, len(found)
        )

    def _plan(self, stage: Stage, examples: int, name: str) -> Plan:
        """Seeded, since a stage makes the heads that it throws away before its first step."""
        torch.manual_seed(0)
        schedule = stage.schedule(examples, self.recipe.most_steps)
        return Plan(schedule, stage.batch_size, self.folder / f"{name}.pt", self.team)

    def _judge(self) -> float:
        return judge_reports(self.checkpoint(), self.recipe.precision, self.validation)

    def checkpoint(self) -> HierarchicalCheckpoint:
        network, recipe = self.network, self.recipe
        pretraining = "on NIH's ChestX-ray14" if self.nih else "with the starter as a teacher"
        ablation = f", without its {recipe.without}" if recipe.without else ""
        card = {
            "name": recipe.name,
            "source": f"Trained by the '{recipe.name}' recipe{ablation}. Pretrained {pretraining}.",
            "data": f"{len(self.training):,} studies. An abnormal one {self.rule}.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
            "limits": limits_of(told_tags(network.arch.tags, network.tagger.thresholds)),
        }
        if not (self.nih and self.lung_boxes):
            card["licence"] += " Non-commercial, since it builds on a bundled model."
        return HierarchicalCheckpoint(
            network.arch, weights_of(network), self.tokenizer, card, self.drafts
        )


def _fit_to_data(
    arch: HierarchicalArchitecture, studies: Sequence[Study]
) -> tuple[HierarchicalArchitecture, Tokenizer]:
    tokenizer, section_break = fit_tokenizer(studies, arch.vocabulary_size)
    chosen = tagging.choose_tags(studies, len(arch.tags), _LEAST_TAG_SHARE)
    tags = tuple(tag for tag in chosen if tag not in _NOT_FINDINGS)
    if not tags:
        raise DataError("TCNet learns from findings, but no tag or report names a common one.")
    fitted = dataclasses.replace(
        arch,
        tags=tags,
        top_tags=min(arch.top_tags, len(tags)),
        vocabulary_size=len(tokenizer.tokens),
        impression_token=section_break,
    )
    return fitted, tokenizer

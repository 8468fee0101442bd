"""One training run of a hierarchical model, from a collection of studies to a model file."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import logging
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ...api.loading import find_model
from ...convert import HierarchicalArchitecture, HierarchicalCheckpoint, Tokenizer, write_model
from ...convert.checkpoint import NOT_FOR_DIAGNOSIS
from ...convert.drafts import Ngrams
from ...convert.hierarchical.architecture import NORMAL_TAG
from ...convert.hierarchical.networks import Hierarchical
from ...convert.stored_model import read_model
from ...data import Collection, DataError, Study
from ...images import read_image
from ...scoring.abnormality import true_abnormality
from .. import checkpoint_folder, tagging
from ..cards import inherited, limits_of
from ..composed_reports import ComposedReports, phrasebook_for, require_english
from ..data.text import fit_tokenizer
from ..distributed import Workers, join_workers
from ..engine import load_on_cpu, weights_of
from ..loop import Plan
from ..recipes import Stage
from ..thresholds import LEAST_POSITIVES, told_tags
from ..validation import judge_reports, split_for_choosing
from ..views import with_views_named
from . import ranking
from .abnormality import train_abnormality
from .lung_boxes import LungBox, read_lung_boxes
from .lungs import mean_overlap, train_lung_finder
from .nih import NihImage, nih_examples, read_nih
from .pictures import Cropped
from .pretraining import Examples, pretrain
from .recipe import HierarchicalRecipe
from .teacher import Teacher
from .triplets import train_embedder
from .writing import train_writing

_log = logging.getLogger(__name__)
_LEAST_TAG_SHARE = 0.005
_NOT_FINDINGS = (NORMAL_TAG, "no indexing")
# A stage that starts afresh outdates those that learnt from it, and they outdate theirs in turn.
_BUILT_ON = {
    "lungs": ("crfenet",),
    "crfenet": ("triplets", "tcnet"),
    "triplets": ("adnet",),
    "tcnet": ("rgnet", "rgnet-1"),
}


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
    lung_boxes = read_lung_boxes(recipe.lung_boxes) if recipe.lung_boxes else ([], [])
    nih = read_nih(recipe.nih) if recipe.nih else []
    settings = recipe.settings() | {
        "lung_boxes": _digest(
            (b.path.name, b.corners, b.patient) for part in lung_boxes for b in part
        ),
        "nih": _digest((image.path.name, sorted(image.findings), image.boxes) for image in nih),
        "abnormal studies": _digest(true_abnormality(studies)[0].tolist()),
    }
    with (
        join_workers(device) as workers,
        checkpoint_folder.claim(folder, settings, studies)
        if workers.leads
        else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", workers.device.type, workers.size)
        run = _Run(recipe, studies, folder, workers)
        if not recipe.start:
            run.train_lung_finder(*lung_boxes)
        run.train(nih)
        if workers.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


class _Run:
    def __init__(
        self, recipe: HierarchicalRecipe, studies: Sequence[Study], folder: Path, workers: Workers
    ) -> None:
        self.recipe, self.folder, self.workers = recipe, folder, workers
        studies = with_views_named(
            studies, recipe.architecture.views, folder / "views.json", workers
        )
        self.training, self.validation = split_for_choosing(studies)

        abnormal, self.rule = true_abnormality(self.training)
        if abnormal.all() or not abnormal.any():
            raise DataError(
                f"ADNet needs normal and abnormal studies, but {abnormal.sum()} of the "
                f"{len(abnormal)} in the train split are abnormal: such a study {self.rule}."
            )
        self.start = read_model(recipe.start) if recipe.start else None
        if self.start:
            arch, self.tokenizer = recipe.architecture, self.start.tokenizer
        else:
            arch, self.tokenizer = _fit_to_data(recipe.architecture, self.training)
        tags = tagging.tag_labels(self.training, arch.tags)
        self.labels = torch.cat([torch.from_numpy(abnormal)[:, None], tags], dim=1)
        self.drafts: Sequence[Ngrams] = ()
        torch.manual_seed(0)
        self.network = Hierarchical(recipe.ablated(arch), recipe.dropout).eval().to(workers.device)
        if self.start:
            self.network.load_weights(self.start.weights)
        else:
            ranking.start_from_prevalence(self.network, tags)
        self._check_now()

    def _check_now(self) -> None:
        """What would otherwise stop the last stage, hours from now."""
        require_english(self.training)
        positives = tagging.tag_labels(self.validation, self.network.arch.tags).sum(0)
        if positives.max() < LEAST_POSITIVES and not (self.start or self.recipe.most_steps):
            raise DataError(
                f"the model would report no finding at all: a tag needs {LEAST_POSITIVES} "
                f"positives in the val split, and the commonest has {positives.max():.0f}. "
                "Add studies."
            )
        load_on_cpu(self.checkpoint())

    def train(self, nih: list[NihImage]) -> None:
        recipe, network, folder, workers = self.recipe, self.network, self.folder, self.workers
        training = Cropped.of(network, self.training, folder / "crops", workers)
        validation = Cropped.of(network, self.validation, folder / "crops", workers)
        labels = training.by_image(self.labels)

        studies = len(self.training)
        if not self.start:
            self._pretrain(training, labels, nih)
        plan = self._plan(recipe.abnormality, len(labels), "adnet")
        train_abnormality(network, training, labels, validation, plan)
        arch, thresholds = network.arch, network.tagger.thresholds
        told_before = told_tags(arch.tags, thresholds)
        ranking.train_ranking(network, training, self._plan(recipe.ranking, studies, "tcnet"))
        ranking.set_thresholds(network, validation)

        book = phrasebook_for(
            self.training,
            arch.tags,
            thresholds,
            told_before=told_before,
            is_trial=bool(recipe.most_steps),
        )
        reports = ComposedReports(book, arch, self.tokenizer.encoder())
        self.drafts = reports.draft_table(random.Random(0))
        plan = self._plan(recipe.writing, studies, "rgnet" if arch.impression_layers else "rgnet-1")
        train_writing(network, training, reports, plan, self._judge)

    def _pretrain(self, training: Cropped, labels: Tensor, nih: list[NihImage]) -> None:
        recipe, network = self.recipe, self.network
        if nih:
            examples = nih_examples(network, nih, self.folder, self.workers)
        else:
            abnormal = labels[:, 0].nonzero()[:, 0].tolist()
            maps = Teacher().maps(training.crops)
            examples = Examples(training.crops, labels, maps, abnormal, distils=True)
        images = len(examples.crops)
        pretrain(network, examples, self._plan(recipe.pretraining, images, "crfenet"))
        train_embedder(network, examples, self._plan(recipe.triplets, images, "triplets"))

    def train_lung_finder(self, boxes: list[LungBox], held_out: list[LungBox]) -> None:
        network = self.network
        if not boxes:
            _log.info("There are no --lung-boxes, so the bundled model's lung finder is kept")
            weights = read_model(find_model("hierarchical")).weights
            network.load_weights({n: w for n, w in weights.items() if n.startswith("lungs.")})
            return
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
        checkpoint = self.folder / f"{name}.pt"
        if self.workers.leads and not checkpoint.exists():
            for stale in _BUILT_ON.get(name, ()):
                (self.folder / f"{stale}.pt").unlink(missing_ok=True)
        torch.manual_seed(0)  # for the heads that a stage makes before its first step
        schedule = stage.schedule(examples, self.recipe.most_steps)
        return Plan(schedule, stage.batch_size, checkpoint, self.workers, bool(self.start))

    def _judge(self) -> float:
        return judge_reports(self.checkpoint(), self.recipe.precision, self.validation)

    def checkpoint(self) -> HierarchicalCheckpoint:
        network, recipe = self.network, self.recipe
        pretraining = "on NIH's ChestX-ray14" if recipe.nih else "with the starter as a teacher"
        ablation = f", without its {recipe.without}" if recipe.without else ""
        card = {
            "name": recipe.name,
            "source": f"Trained by the '{recipe.name}' recipe{ablation}. Pretrained {pretraining}.",
            "data": f"{len(self.training):,} studies. An abnormal one {self.rule}.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
            "limits": limits_of(told_tags(network.arch.tags, network.tagger.thresholds)),
        }
        if self.start:
            card = inherited(card, self.start.card)
        elif not (recipe.nih and recipe.lung_boxes):
            card["licence"] += " Non-commercial, since it builds on a bundled model."
        return HierarchicalCheckpoint(
            network.arch, weights_of(network), self.tokenizer, card, self.drafts
        )


def _digest(rows: Iterable[object]) -> str:
    return hashlib.sha256(json.dumps(list(rows)).encode()).hexdigest()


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

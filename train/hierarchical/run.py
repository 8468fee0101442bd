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
from ...convert import HierarchicalArchitecture, HierarchicalCheckpoint, write_model
from ...convert.checkpoint import NOT_FOR_DIAGNOSIS, Weights
from ...convert.drafts import Ngrams
from ...convert.findings import Finding
from ...convert.hierarchical.networks import Hierarchical
from ...convert.stored_model import read_hierarchical
from ...data import Collection, DataError, Study
from ...images import read_image
from ...scoring.abnormality import true_abnormality
from .. import checkpoint_folder
from ..calibrating import choose_findings, require_cases
from ..cards import about_findings, inherited
from ..composed_reports import ComposedReports, sample_texts
from ..data.text import fit_tokenizer
from ..distributed import Workers, join_workers
from ..engine import load_on_cpu, weights_of
from ..lessons import Lessons, Sources, common_findings, labels_of, rows_of, start_head
from ..loop import Plan, restore_first_part
from ..recipes import Stage
from ..states_to_text import MOST_STUDIES
from ..validation import joined, split_each
from ..views import views_cache, with_views_named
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
_WRITER = ("data_encoder.", "tag_encoder.", "decoder.")
_TAG_OUTPUTS = ("tagger.output.", "tagger.thresholds")
# A stage that starts afresh outdates those that learnt from it, and they outdate theirs in turn.
_BUILT_ON = {
    "lungs": ("crfenet",),
    "crfenet": ("triplets", "observer"),
    "triplets": ("adnet",),
    "observer": ("wording", "wording-1"),
}


def train(
    collections: Sequence[Collection],
    recipe: HierarchicalRecipe,
    output: Path,
    folder: Path,
    *,
    device: str = "auto",
    card: dict[str, str] | None = None,
) -> None:
    """Trains on the train splits and chooses on the val splits. The same `folder` resumes.

    ADNet learns from the first collection alone, since each would have its own rule for "abnormal".
    """
    sources = [[study for study in each.studies if study.split != "test"] for each in collections]
    lung_boxes = read_lung_boxes(recipe.lung_boxes) if recipe.lung_boxes else ([], [])
    nih = read_nih(recipe.nih) if recipe.nih else []
    settings = recipe.settings() | {
        "lung_boxes": _digest(
            (b.path.name, b.corners, b.patient) for part in lung_boxes for b in part
        ),
        "nih": _digest((image.path.name, sorted(image.findings), image.boxes) for image in nih),
        "abnormal studies": _digest(true_abnormality(sources[0])[0].tolist()),
    }
    with (
        join_workers(device) as workers,
        checkpoint_folder.claim(folder, settings, joined(sources))
        if workers.leads
        else contextlib.nullcontext(),
    ):
        _log.info("Training on %s, in %d process(es)", workers.device.type, workers.size)
        run = _Run(recipe, sources, folder, workers)
        if not recipe.start:
            run.train_lung_finder(*lung_boxes)
        run.train(nih)
        if workers.leads:
            write_model(run.checkpoint().with_card(card or {}), output, precision=recipe.precision)


class _Run:
    def __init__(
        self, recipe: HierarchicalRecipe, sources: Sources, folder: Path, workers: Workers
    ) -> None:
        self.recipe, self.folder, self.workers = recipe, folder, workers
        sources = [
            with_views_named(
                studies, recipe.architecture.views, views_cache(folder, index), workers
            )
            for index, studies in enumerate(sources)
        ]
        self.training, self.validation = split_each(sources)
        self.studies = joined(self.training)
        abnormal, self.rule = true_abnormality(self.training[0])
        if abnormal.all() or not abnormal.any():
            raise DataError(
                f"ADNet needs normal and abnormal studies, but {abnormal.sum()} of the "
                f"{len(abnormal)} in the train split are abnormal: such a study {self.rule}."
            )
        self.start = read_hierarchical(recipe.start) if recipe.start else None
        self.names = common_findings(self.training, also=recipe.architecture.observations)
        if not (recipe.most_steps or recipe.architecture.observations):
            require_cases(self.validation, self.names)
        findings = labels_of(self.training[:1], self.names).nan_to_num()
        self.labels = torch.cat([torch.from_numpy(abnormal)[:, None], findings], dim=1)
        self.drafts: Sequence[Ngrams] = ()
        self._begin()
        load_on_cpu(
            self.checkpoint()
        )  # what the engine refuses would otherwise stop the last stage

    def _begin(self) -> None:
        """Builds a network whose TCNet also learns findings that will not be reported."""
        arch = self.recipe.ablated(self.recipe.architecture)
        if self.start and arch.observations:
            self.tokenizer = self.start.tokenizer
        else:
            texts = sample_texts(self.names, len(self.studies))
            self.tokenizer, divider = fit_tokenizer(self.studies, arch.vocabulary_size, more=texts)
            size = len(self.tokenizer.tokens)
            arch = dataclasses.replace(arch, vocabulary_size=size, impression_token=divider)
        self._build(arch, self.names, ())
        known = {}
        if self.start:
            self._take(self.start.weights, but=_WRITER + _TAG_OUTPUTS)
            if arch.observations:
                known = rows_of(Hierarchical.from_checkpoint(self.start).tagger.output, arch.tags)
        start_head(self.network.tagger.output, self.names, known)

    def _build(
        self, arch: HierarchicalArchitecture, tags: Sequence[str], findings: Sequence[Finding]
    ) -> None:
        top = min(self.recipe.architecture.top_tags, len(tags))
        arch = dataclasses.replace(
            arch, tags=tuple(tags), observations=tuple(findings), top_tags=top
        )
        torch.manual_seed(0)
        self.network = Hierarchical(arch, self.recipe.dropout).eval().to(self.workers.device)

    def _take(self, weights: Weights, but: tuple[str, ...]) -> None:
        self.network.load_weights({n: w for n, w in weights.items() if not n.startswith(but)})

    def train(self, nih: list[NihImage]) -> None:
        recipe = self.recipe
        training = self._cropped(self.training[0])
        labels = training.by_image(self.labels)
        if not self.start:
            self._pretrain(training, labels, nih)
        plan = self._plan(recipe.abnormality, len(labels), "adnet")
        train_abnormality(self.network, training, labels, self._cropped(self.validation[0]), plan)
        self._train_observing()

        arch = self.network.arch
        reports = ComposedReports(self.studies, arch, self.tokenizer.encoder(), has_verdict=True)
        self.drafts = reports.draft_table(random.Random(0))
        name = "wording" if arch.impression_layers else "wording-1"
        plan = self._plan(recipe.writing, len(self.studies), name)
        some = random.Random(0).sample(self.studies, min(len(self.studies), MOST_STUDIES))
        train_writing(self.network, self._cropped(some), reports, plan)

    def _train_observing(self) -> None:
        """Ends with a network that has only the findings which it may report."""
        recipe, seeing, earlier = self.recipe, self.network, self.recipe.architecture.observations
        if (self.folder / "tcnet.pt").exists():  # of a work folder of version 1
            restore_first_part(self.folder / "tcnet.pt", seeing.encoder)
        plan = self._plan(recipe.ranking, len(self.studies), "observer")
        lessons = Lessons.of(self.training, self.names)
        ranking.train_ranking(seeing, self._cropped(self.studies), lessons, plan)
        logits = ranking.tag_logits(seeing, self._cropped(joined(self.validation)))
        is_trial = bool(recipe.most_steps)
        findings = choose_findings(self.validation, self.names, logits, earlier, is_trial)

        tags = tuple(finding.name for finding in findings)
        self._build(seeing.arch, tags, findings)
        if self.start and earlier and tags == recipe.architecture.tags:
            self._take(self.start.weights, but=())
        self._take(weights_of(seeing), but=_WRITER + _TAG_OUTPUTS)
        start_head(self.network.tagger.output, tags, rows_of(seeing.tagger.output, self.names))

    def _cropped(self, studies: Sequence[Study]) -> Cropped:
        return Cropped.of(self.network, studies, self.folder / "crops", self.workers)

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
            weights = read_hierarchical(find_model("hierarchical")).weights
            network.load_weights({n: w for n, w in weights.items() if n.startswith("lungs.")})
            return
        images = [image for study in self.studies for image in study.images]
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

    def checkpoint(self) -> HierarchicalCheckpoint:
        network, recipe = self.network, self.recipe
        pretraining = "on NIH's ChestX-ray14" if recipe.nih else "with the starter as a teacher"
        ablation = f", without its {recipe.without}" if recipe.without else ""
        card = {
            "name": recipe.name,
            "source": f"Trained by the '{recipe.name}' recipe{ablation}. Pretrained {pretraining}.",
            "data": f"{len(self.studies):,} studies. An abnormal one {self.rule}.",
            "licence": "That of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
            **about_findings(network.arch.observations, len(joined(self.validation))),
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

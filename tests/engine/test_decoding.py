"""Sampling, beam search, prefixes and given texts."""

import collections
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, write_model
from support import assert_same_report
from support.images import phantom
from support.models import ODD_SIZES, attentive, scripted, tiny_with, with_logits

START, END = 1, 2
TEXT = "The heart is enlarged.  No 37° effusion; </s> isn't special.\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its reports end now and then."""
    checkpoint = attentive()
    checkpoint.weights["decoder.output.weight"] *= 2
    checkpoint.weights["decoder.output.bias"][END] += 3
    path = tmp_path_factory.mktemp("decoding") / "model.ratchet"
    write_model(checkpoint, path)
    return ratchet_trt.load(path, backend="cpu", threads=2)


def logprobs_after(model, image, ids):
    logits = model.logits(image, [START, *ids]).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def draws(model, reports, **options):
    made = [
        model.generate(phantom(), min_tokens=256, max_tokens=256, seed=seed, **options)
        for seed in range(reports)
    ]
    return collections.Counter(token for report in made for token in report.token_ids)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1}, [0.4, 0.3, 0.15, 0.15]),
        ({"temperature": 0.5}, [16, 9, 2.25, 2.25]),
        ({"top_k": 2}, [4, 3, 0, 0]),
        ({"top_k": 3}, [0.4, 0.3, 0.15, 0.15]),  # a tie stays
        ({"top_k": 1000}, [0.4, 0.3, 0.15, 0.15]),
        ({"top_p": 0.8}, [4, 3, 0, 0]),  # the token that crosses it goes
        ({"top_p": 0.1}, [1, 0, 0, 0]),
        ({"top_k": 2, "top_p": 0.75}, [1, 0, 0, 0]),  # on what top_k left
        ({"temperature": 1e30, "top_k": 2}, [1, 1, 0, 0]),
        ({"temperature": 1e-30}, [1, 0, 0, 0]),
    ],
)
def test_sampling_follows_the_filtered_distribution(load_checkpoint, options, expected):
    logits = [-99, -99, 5, *np.log([0.4, 0.3, 0.15, 0.15])]  # min_tokens bans the likeliest
    counts = draws(load_checkpoint(with_logits(logits)), 16, **options)
    shares = np.array([counts[token] for token in range(3, 7)]) / counts.total()
    assert_allclose(shares, np.array(expected) / sum(expected), atol=0.03)
    assert np.array_equal(shares == 0, np.array(expected) == 0)


@pytest.mark.parametrize("variant", ["tf2020", "tf2023"])
def test_filters_keep_what_the_authors_keep(shared, variant, load_checkpoint):
    arrays = np.load(shared / "conformance" / variant / "expected.npz")
    for row in range(4):
        logits = arrays["portrait.logits"][row]
        model = load_checkpoint(with_logits([-1e4] * 3 + list(logits)), threads=1)
        for (temperature, k, p), kept in zip(
            arrays["filter.settings"], arrays["filter.kept"][:, row], strict=True
        ):
            counts = draws(model, 2, temperature=temperature, top_k=int(k), top_p=p)
            seen, kept = {token - 3 for token in counts}, set(np.flatnonzero(kept))
            if p == 1:  # where the authors' rounding may drop the last
                kept = set(np.argsort(-logits)[: int(k) or None])
            weights = np.exp((logits - logits.max()) / temperature)
            likely = {token for token in kept if weights[token] > 0.02 * weights[list(kept)].sum()}
            assert likely <= seen <= kept


def test_a_seed_repeats_a_sample_alone_in_a_batch_and_in_a_stream(model):
    images = [phantom(seed) for seed in range(3)]
    options = {"temperature": 1.5, "seed": 2**64 - 1, "min_tokens": 10, "max_tokens": 20}
    for image, batched in zip(images, model.generate_many(images, **options), strict=True):
        assert_same_report(batched, model.generate(image, **options))
        assert_same_report(batched, model.stream(image, **options).report)
        ids = batched.token_ids
        unfiltered = logprobs_after(model, image, ids)[range(len(ids)), ids]
        assert_allclose(batched.logprobs, unfiltered, atol=1e-5)
    for seeds in ([0, 1, 2], [None] * 3):
        assert len({model.generate(phantom(), **options | {"seed": s}).text for s in seeds}) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"temperature": 0},
        {"temperature": 1e-50},
        {"top_k": 1},
        {"beam_size": 1},
        {"prefix": ""},
        {"top_p": None},
    ],
)
def test_options_that_stay_greedy(model, options):
    assert_same_report(model.generate(phantom(), **options), model.generate(phantom()))


def plain_beam_search(model, image, width, least, most, prefix=()):
    """The documented search, with no cache."""
    beams, done = [(0.0, list(prefix))], []
    for length in range(len(prefix), most):
        candidates = [
            (score + logprob, [*ids, token])
            for score, ids in beams
            for token, logprob in enumerate(logprobs_after(model, image, ids)[-1])
            if token != END or length >= least
        ]
        best = sorted(candidates, reverse=True)[: width - len(done)]
        done += [beam for beam in best if beam[1][-1] == END]
        beams = [beam for beam in best if beam[1][-1] != END]
    _, ids = max(done + beams, key=lambda beam: beam[0] / (len(beam[1]) - len(prefix)))
    return (ids[:-1], "end") if ids[-1] == END else (ids, "limit")


def test_beam_search_matches_a_plain_one(model):
    reasons, beats_greedy = set(), False
    for seed, width, (least, prefix) in itertools.product(
        range(2), (2, 5, 16), [(0, ""), (7, "No")]
    ):
        image = phantom(seed)
        options = {"min_tokens": least, "max_tokens": 12, "prefix": prefix}
        report = model.generate(image, beam_size=width, **options)
        expected = plain_beam_search(model, image, width, least, 12, model.encode(prefix))
        assert (report.token_ids, report.stop_reason) == expected
        reasons.add(report.stop_reason)
        beats_greedy |= report.token_ids != model.generate(image, **options).token_ids
    assert reasons == {"end", "limit"}
    assert beats_greedy


@pytest.mark.parametrize("size", ["narrow heads", "wide heads"])
def test_a_beams_evidence_is_that_of_its_own_tokens(size, load_checkpoint):
    model = load_checkpoint(random_checkpoint(ODD_SIZES[size]))
    images = [phantom(0), phantom(1)]
    options = {"beam_size": 6, "min_tokens": 30, "max_tokens": 30}
    for image, report in zip(images, model.generate_many(images, **options), strict=True):
        ids = report.token_ids
        assert_allclose(
            report.logprobs, logprobs_after(model, image, ids)[range(30), ids], atol=1e-5
        )
        stream = model.stream(image, **options)
        assert "".join(stream) == report.text
        assert_same_report(stream.report, report)


def test_a_beam_may_be_wider_than_the_vocabulary(load_checkpoint):
    model = load_checkpoint(scripted(["Clear", " lungs", "."]))
    report, greedy = model.generate(phantom(), beam_size=16), model.generate(phantom())
    assert_same_report(report, greedy)


def test_a_prefix_is_continued(model):
    images = [phantom(0), phantom(1), phantom(2)]
    ids = model.encode(TEXT)
    options = {"prefix": TEXT, "min_tokens": len(ids) + 3, "max_tokens": len(ids) + 3}
    for image, report in zip(images, model.generate_many(images, **options), strict=True):
        assert report.text.startswith(TEXT)
        logprobs = logprobs_after(model, image, report.token_ids[:-1])
        assert_allclose(report.logprobs, logprobs[range(len(ids) + 3), report.token_ids], atol=1e-5)
        logprobs[:, END] = -np.inf
        assert report.token_ids == [*ids, *logprobs[len(ids) :].argmax(1)]
        assert_same_report(report, model.generate(image, **options))


def test_a_prefix_leaves_its_last_space_to_the_next_word(model):
    assert_same_report(
        model.generate(phantom(), prefix="The "), model.generate(phantom(), prefix="The")
    )


def test_explain_scores_a_given_text(model):
    report = model.explain(phantom(), TEXT)
    ids = model.encode(TEXT)
    assert (report.text, report.token_ids, report.stop_reason) == (TEXT, ids, "end")
    assert END not in ids
    assert "cut_off" not in [warning.code for warning in report.warnings]
    assert report.sentences[0].text == "The heart is enlarged."
    expected = logprobs_after(model, phantom(), ids)[range(len(ids)), ids]
    assert_allclose(report.logprobs, expected, atol=1e-5)
    assert len(model.explain(phantom(), "#" * 256).tokens) == 256


def test_explaining_a_report_gives_its_evidence_back():
    starter = ratchet_trt.load(backend="cpu")
    for options in ({}, {"beam_size": 3}):
        report = starter.generate(phantom(), **options)
        assert_same_report(starter.explain(phantom(), report.text), report)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "1 to 256 tokens"),
        ("#" * 257, "has 257"),
        (b"x", "a string"),
        ("\ud800", "cannot spell"),
    ],
)
def test_explain_refuses_a_bad_text(model, text, cause):
    with pytest.raises(ValueError, match=cause):
        model.explain(phantom(), text)


def test_no_character_of_a_text_is_dropped(load_checkpoint):
    with pytest.raises(ValueError, match="prefix holds a character"):
        load_checkpoint(random_checkpoint(tiny_with(vocabulary_size=100))).generate(
            phantom(), prefix="é"
        )


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 0},
        {"beam_size": 17},
        {"beam_size": 2, "top_k": 3},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"temperature": 10**400},
        {"temperature": "1"},
        {"top_k": -1},
        {"top_k": 0.5},
        {"top_p": -0.1},
        {"top_p": 1.1},
        {"top_p": 7, "temperature": 0},
        {"strict": "no"},
        {"seed": -1},
        {"seed": 2**64},
        {"seed": 1.0},
        {"prefix": 5},
        {"prefix": "#" * 129},
    ],
)
def test_a_bad_option_is_refused(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        model.generate(phantom(), **options)

"""`generate_many` reads one batch while the engine works on the last."""

import itertools
import multiprocessing
import threading

import numpy as np
import pytest

from ratchet_trt import ImageError
from support import assert_same_report
from support.images import encoded, phantom
from support.waiting import wait_until

SHORT = {"max_tokens": 4}


class WithLength:
    """Only what has a length is read ahead."""

    def __init__(self, studies):
        self.studies = studies

    def __iter__(self):
        return self.studies

    def __len__(self):
        return 40


@pytest.fixture(scope="module")
def expected(tiny):
    return [tiny.generate(phantom(seed), **SHORT) for seed in range(40)]


def test_the_caller_may_reuse_an_array_and_a_file(tiny, expected, tmp_path):
    threads = set()

    def studies():
        array, file = np.empty(phantom().shape, np.float32), tmp_path / "scratch"
        for seed in range(40):
            threads.add(threading.current_thread())
            array[:] = phantom(seed) / np.float32(255)
            file.write_bytes(encoded(phantom(seed)))
            yield file if seed % 2 else array

    for report, one in zip(
        tiny.generate_many(WithLength(studies()), **SHORT), expected, strict=True
    ):
        assert_same_report(report, one)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("count", [0, 16, 21])
@pytest.mark.parametrize("error", [ImageError, OSError])
def test_an_error_comes_in_its_turn(tiny, expected, count, error):
    def studies():
        yield from map(phantom, range(count))
        if error is OSError:
            raise OSError("the archive is gone")
        yield b"no image"

    reports = tiny.generate_many(WithLength(studies()), **SHORT)
    for one in expected[:count]:
        assert_same_report(next(reports), one)
    with pytest.raises(error):
        next(reports)


def test_stopping_early_leaves_no_thread_and_an_open_iterator(tiny):
    before = threading.enumerate()
    seeds = (seed for seed in itertools.count())
    reports = tiny.generate_many(WithLength(map(phantom, seeds)), **SHORT)
    next(reports)
    assert threading.enumerate() == before
    reports.close()
    assert 16 < next(seeds) <= 32


def test_a_generator_is_not_read_ahead(tiny):
    seeds = itertools.count()
    next(tiny.generate_many(map(phantom, seeds), **SHORT))
    assert next(seeds) == 16


def test_after_ctrl_c_the_batch_under_way_ends_alone(tiny):
    def studies():
        yield from map(phantom, range(16))
        raise KeyboardInterrupt

    before = threading.enumerate()
    with pytest.raises(KeyboardInterrupt):
        next(tiny.generate_many(WithLength(studies())))
    wait_until(lambda: threading.enumerate() == before)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_take_the_rest(tiny, expected):
    reports = tiny.generate_many(WithLength(map(phantom, range(40))), **SHORT)
    next(reports)

    def take_the_rest():
        for report, one in zip(reports, expected[1:], strict=True):
            assert_same_report(report, one)

    child = multiprocessing.get_context("fork").Process(target=take_the_rest, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    take_the_rest()

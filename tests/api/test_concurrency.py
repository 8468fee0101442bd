import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ratchet_trt
from support import assert_same_report
from support.images import phantom


def test_many_threads_share_one_model(tiny):
    images = [phantom(seed % 10) for seed in range(200)]
    expected = [tiny.generate(image, max_tokens=30) for image in images[:10]]
    with ThreadPoolExecutor(8) as pool:
        reports = pool.map(lambda image: tiny.generate(image, max_tokens=30), images)
    for index, report in enumerate(reports):
        assert_same_report(report, expected[index % 10])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_mid_report_can_generate_and_close(tiny_file):
    model = ratchet_trt.load(tiny_file, backend="cpu", threads=2)
    expected = model.generate(phantom())
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            model.generate(phantom())

    def child():
        assert_same_report(model.generate(phantom()), expected)
        model.close()

    with ThreadPoolExecutor(3) as pool:
        busy = [pool.submit(keep_busy) for _ in range(3)]
        try:
            for _ in range(5):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            stop.set()
    assert [future.result() for future in busy] == [None] * 3

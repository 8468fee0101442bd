"""Studies go through Orthanc while the node is killed and Orthanc is stopped."""

import random
import threading
from collections import Counter

import pydicom

from .dicom_tools import radiograph, referenced, saved
from .hospital import Node, Orthanc, wait_for


def drill(hospital, studies, kills, quiet, pair_every=0):
    """Checks that each study gets one report and one heat map. Returns what happened."""
    orthanc, node = Orthanc(hospital), Node(hospital, quiet=quiet)
    chance, counts, sent = random.Random(0), Counter(), {}
    kill_at = {studies * (kill + 1) // (kills + 1) for kill in range(kills)}

    def kill_and_restart():
        assert node.stop(9) == -9
        counts["kills"] += 1
        counts["kills with images waiting"] += bool(node.files("inbox"))
        counts["kills with results waiting"] += bool(node.files("outbox"))
        node.start()

    def forward(name):
        counts["sends that failed"] += not (is_acknowledged := orthanc.forward(name))
        return is_acknowledged

    killers = []
    for study in range(studies):
        count = 2 if pair_every and study % pair_every == 0 else 1
        views = [radiograph(study, view) for view in range(count)]
        (name,) = {orthanc.upload(file) for file in saved(hospital.folder / "studies", *views)}
        if study in kill_at:
            for killer in killers:
                killer.join()
            killers.append(threading.Timer(chance.uniform(0, 0.3), kill_and_restart))
            hospital.callback(killers[-1].join)
            killers[-1].start()
        wait_for(lambda name=name: forward(name), lambda: node.log)
        sent[views[0].StudyInstanceUID] = {view.SOPInstanceUID for view in views}
        if study == studies // 2:
            failures = node.log.count("Cannot deliver")
            orthanc.stop()
            # A study that only the node has, so that it is sure to meet the outage.
            direct = radiograph(studies)
            (file,) = saved(hospital.folder / "studies", direct)
            wait_for(lambda file=file: hospital.store(file).returncode == 0)
            sent[direct.StudyInstanceUID] = {direct.SOPInstanceUID}
            wait_for(lambda failures=failures: node.log.count("Cannot deliver") > failures)
            orthanc.start()
    for killer in killers:
        killer.join()
    node.wait_until_idle()

    reports, heat_maps = (list(map(pydicom.dcmread, orthanc.download(m))) for m in ("SR", "OT"))
    assert counts["kills"] == kills
    assert node.files("failed") == []
    assert Counter(report.StudyInstanceUID for report in reports) == dict.fromkeys(sent, 1)
    assert Counter(image.StudyInstanceUID for image in heat_maps) == dict.fromkeys(sent, 1)
    assert {report.StudyInstanceUID: referenced(report) for report in reports} == sent
    return {"studies": len(sent), "reports": len(reports), **counts}

import pytest

from support.dicom_tools import saved
from support.hospital import Hospital


@pytest.fixture
def hospital(tmp_path, tiny_file):
    with Hospital(tmp_path, tiny_file) as hospital:
        yield hospital


@pytest.fixture
def save(tmp_path):
    return lambda *datasets: saved(tmp_path / "in", *datasets)

import pytest

from tests.patients.laboratory import Laboratory, embed_each_content_once


@pytest.fixture
def lab(open_archive, database_url, recipe, tmp_path, monkeypatch):
    embed_each_content_once(monkeypatch)
    return Laboratory(open_archive(database_url=database_url, recipe=recipe, archive_roots=[tmp_path / "share"]))

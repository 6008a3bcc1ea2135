"""Migrations, on an archive in place and on one that is being restored."""

import json
import shutil
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path
from threading import Event, Thread

import pytest
from sqlalchemy import inspect, select, text

from parfocal.db.database import state_of
from parfocal.db.tables import Job, Pacs
from parfocal.errors import Conflict
from parfocal.hospital.pacs.connections import PacsRequest
from parfocal.index.refits import hasten_refit
from parfocal.operations import old_tables
from parfocal.operations import restore as restoring
from parfocal_migrations import upgrade
from tests.support.archives import run_jobs
from tests.support.operations import all_rows, rankings

LATER = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "later", "{head}"


def upgrade():
{steps}
"""
RESHAPE = """
    recreate = "always" if op.get_bind().dialect.name == "sqlite" else "auto"
    with op.batch_alter_table("slides", recreate=recreate) as slides:
        slides.add_column(sa.Column("organ", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE slides SET organ = upper(site)")
    op.drop_column("terms", "spelling")
"""


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as fixture:
        fixture.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture
def later_release(tmp_path, monkeypatch):
    """Adds a migration with these steps."""

    def add(steps):
        scripts = shutil.copytree(upgrade.SCRIPTS, tmp_path / "scripts")
        (scripts / "versions" / "later.py").write_text(LATER.format(head=upgrade.REVISIONS[-1], steps=steps))
        monkeypatch.setattr(upgrade, "SCRIPTS", scripts)
        revisions = (*upgrade.REVISIONS, "later")
        for module in (upgrade, restoring, old_tables):
            monkeypatch.setattr(module, "REVISIONS", revisions)

    return add


def restore(archive, backup):
    restoring.restore(archive, backup, lambda _: None)


def changed_backup(stored, name, added):
    with zipfile.ZipFile(stored / "backup.zip") as old, zipfile.ZipFile(stored / "changed.zip", "w") as new:
        for member in old.namelist():
            new.writestr(member, old.read(member) + added(old.read(member)) if member == name else old.read(member))
        file = zipfile.ZipInfo("files/uploads/abc/slide.svs")
        file.comment = b"0"
        new.writestr(file, b"pixels")
    return stored / "changed.zip"


def assert_reshaped_and_whole(archive):
    with archive.read() as session:
        assert session.execute(text("SELECT organ, count(*) FROM slides GROUP BY organ")).all() == [("SYNTHETIC", 47)]
        assert session.scalar(text("SELECT count(DISTINCT slide_key) FROM bags")) == 47
        assert "spelling" not in [each["name"] for each in inspect(session.connection()).get_columns("terms")]


def test_a_backup_is_loaded_as_it_was_and_then_migrated(stored, later_release, open_archive, database_url):
    later_release(RESHAPE)
    archive = open_archive(database_url=database_url)
    with archive.write() as session:
        session.execute(text("CREATE TABLE of_someone_else AS SELECT 1 AS kept"))
    restore(archive, stored / "backup.zip")
    assert_reshaped_and_whole(archive)
    with archive.read() as session:
        assert session.scalar(text("SELECT kept FROM of_someone_else")) == 1
        assert session.scalar(text("SELECT count(*) FROM slides WHERE next_patches IS NOT NULL")) == 0


def test_altering_a_table_on_sqlite_loses_no_row_that_refers_to_it(stored, later_release, open_archive):
    later_release(RESHAPE)
    archive = open_archive(home=stored / "home")
    assert_reshaped_and_whole(archive)
    with archive.write() as session:
        assert session.scalar(text("PRAGMA foreign_keys")) == 1


def test_a_migration_that_would_leave_rows_dangling_is_undone(stored, later_release, open_archive):
    later_release("    op.execute('DELETE FROM slides')")
    with pytest.raises(Conflict, match="bags"):
        open_archive(home=stored / "home")
    with closing(sqlite3.connect(stored / "home" / "parfocal.db")) as database:
        assert database.execute("SELECT version_num, count(*) FROM alembic_version, slides").fetchall() == [
            ("0001", 47)
        ]


@pytest.mark.parametrize("failing", ["the migration", "the commit"])
def test_a_restore_that_fails_late_leaves_the_archive_as_it_was(
    stored, later_release, open_archive, database_url, monkeypatch, failing
):
    steps = "    assert not op.get_bind().scalar(sa.text('SELECT count(*) FROM slides'))"
    later_release(steps if failing == "the migration" else "    pass")
    archive, backup = open_archive(database_url=database_url), changed_backup(stored, None, None)
    before = all_rows(archive)
    with monkeypatch.context() as patch:
        patch.setattr(archive.database.engine.dialect, "do_commit", lambda _: 1 / 0)
        with pytest.raises(AssertionError if failing == "the migration" else ZeroDivisionError):
            restore(archive, backup)
    assert (all_rows(archive), list(archive.settings.uploads.iterdir())) == (before, [])
    with archive.read() as session:
        assert session.scalar(text("SELECT version_num FROM alembic_version")) == "later"


def test_an_old_backup_restores_beside_a_server_that_is_running(stored, archive):
    stopping, errors = Event(), []

    def read():
        while not stopping.wait(0.005):
            try:
                with archive.read() as session:
                    session.scalar(select(Job.key))
                    session.execute(text("SELECT * FROM state"))
            except Exception as error:
                errors.append(error)

    reader = Thread(target=read)
    reader.start()
    try:
        restore(archive, stored / "backup.zip")
    finally:
        stopping.set()
        reader.join()
    with archive.read() as session:
        assert (errors, state_of(session).generation_id is None) == ([], False)


def test_a_pacs_that_got_the_swapped_defaults_gets_the_right_ones(stored, archive):
    def pacs(header):
        rows = [
            {"name": name, "url": "", "poll": "new", "settle_seconds": 120, "poll_after": "2026-01-01T00:00:00+00:00"}
            | {"poll_seconds": poll, "timeout_seconds": timeout}
            for name, poll, timeout in (("neither", 300, 60), ("one", 10, 60), ("both", 10, 20))
        ]
        return "".join(json.dumps([row.get(name) for name in json.loads(header)]) + "\n" for row in rows).encode()

    restore(archive, changed_backup(stored, "tables/pacs", pacs))
    new = PacsRequest(url="https://pacs.example.org")
    with archive.read() as session:
        found = {each.name: (each.poll_seconds, each.timeout_seconds) for each in session.scalars(select(Pacs))}
    assert (new.poll_seconds, new.timeout_seconds) == (60, 300)
    assert found == {"neither": (60, 300), "one": (10, 300), "both": (10, 20)}


def test_sound_imported_features_are_checked_once_and_search_stays_as_it_was(stored, archive):
    restore(archive, stored / "backup.zip")
    before = rankings(archive, every=9)
    with archive.write() as session:
        assert hasten_refit(session)  # So an evaluation waits for it.
    run_jobs(archive)
    with archive.read() as session:
        assert session.scalars(select(Job.result).filter_by(kind="check_features")).all() == [{"misscaled": 0}]
    assert rankings(archive, every=9) == before

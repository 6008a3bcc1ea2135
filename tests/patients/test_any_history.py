"""Plays random histories against a small model. PARFOCAL_TEST_HISTORIES says how many, and makes them new each time."""

import hashlib
import os
import shutil
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import PurePath

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from sqlalchemy import select

from parfocal.db.tables import Slide
from parfocal.ingest.folders.scanning import ShareAway
from parfocal.metadata.patients import regroup
from parfocal.metadata.refreshing import refresh_metadata
from parfocal.metadata.search_labels import labels_of
from tests.patients.laboratory import Laboratory, embed_each_content_once
from tests.support.shares import slide_bytes

PATHS = st.sampled_from(["A.svs", "B.svs", "C.svs", "sub/A.svs"])
TISSUES = st.sampled_from([1, 2, 3, 4, 5, 0])
IDENTITIES = st.tuples(st.sampled_from(["MRN-1", "MRN-2", "MRN-3"]), st.sampled_from([None, "NORTH"])) | st.just(
    ("MRN-1", "SOUTH")
)
ACCESSIONS = st.sampled_from(["ACC-1", "ACC-2", "ACC-3"])
DIAGNOSES = st.integers(0, 30).map("Diagnosis {}".format)
METADATA = st.fixed_dictionaries({}, optional={"identity": IDENTITIES, "accession": ACCESSIONS, "diagnosis": DIAGNOSES})
WAITS = st.sampled_from([True, True, False])
NUMBERS = st.integers(0, 7)


def bytes_of(tissue):
    return slide_bytes(tissue) if tissue else b"damaged"


CONTENTS = {hashlib.sha256(bytes_of(tissue)).hexdigest(): bytes_of(tissue) for tissue in range(6)}


def fields_of(metadata):
    identity = dict(zip(("patient", "issuer"), metadata.get("identity", ()), strict=False))
    return {name: value for name, value in {**metadata, "identity": None, **identity}.items() if value}


class Model:
    """Knows what was said of which content, and nothing of which value wins."""

    def __init__(self):
        self.said = defaultdict(set)
        """By content, accession or patient: the diagnoses, accessions and patients given for it."""
        self.of_unread = defaultdict(set)
        """The same by slide id, for whatever its file turns out to hold."""
        self.of_name = defaultdict(set)
        """And by name, for slides that arrive under it."""
        self.seen = set()
        self.deleted_patients, self.deleted_contents = set(), set()

    def say_of_file(self, slide, values):
        is_read = slide.fingerprint and not slide.file_changed
        (self.said[slide.fingerprint] if is_read else self.of_unread[slide.id]).update(values)

    def follow(self, slides):
        for slide in slides:
            if (slide.id, slide.relative_path) not in self.seen:
                self.seen.add((slide.id, slide.relative_path))
                self.of_unread[slide.id] |= self.of_name[slide.stem]
            if slide.fingerprint and not slide.file_changed:
                self.said[slide.fingerprint] |= self.of_unread.pop(slide.id, set())

    def given_for(self, content):
        given = set(self.said[content])
        for _ in range(4):
            given = given.union(*(self.said[each] for each in given))
        return given


class History(RuleBasedStateMachine):
    def __init__(self, lab):
        super().__init__()
        self.lab, self.model, self.minutes, self.seconds = lab, Model(), count(), count(1)

    def teardown(self):
        self.lab.archive.database.engine.dispose()
        shutil.rmtree(self.lab.share.parent)

    def rows(self):
        with self.lab.archive.read() as session:
            return session.scalars(select(Slide).order_by(Slide.key)).all()

    def pick(self, number):
        return rows[number % len(rows)] if (rows := self.rows()) else None

    def scan(self):
        with suppress(ShareAway):
            self.lab.scan()
        self.model.follow(self.rows())

    def play(self, step, waits):
        """And again, which must change nothing."""
        step()
        if waits:
            self.work()
        before = self.lab.slides()
        step()
        assert self.lab.slides() == before

    @initialize(tissues=st.dictionaries(PATHS, TISSUES, max_size=3))
    def begin(self, tissues):
        self.lab.put("notes.txt", b"So that the share is never empty.")
        for path, tissue in tissues.items():
            self.write(path, tissue, True, True)

    @rule()
    def work(self):
        self.model.follow(self.rows())
        self.lab.work()
        self.model.follow(self.rows())

    @rule(waits=WAITS)
    def rescan(self, waits):
        self.scan()
        if waits:  # A copy's original is known only once both are read, and a second scan settles which file has gone.
            self.work()
        self.play(self.scan, waits)

    @rule(path=PATHS, tissue=TISSUES, scans=WAITS, waits=WAITS)
    def write(self, path, tissue, scans, waits):
        os.utime(self.lab.put(path, bytes_of(tissue)), (next(self.seconds),) * 2)
        if scans:
            self.rescan(waits)

    @rule(source=PATHS, to=st.none() | PATHS, scans=WAITS, waits=WAITS)
    def move_or_remove(self, source, to, scans, waits):
        if (file := self.lab.share / source).exists():
            (self.lab.share / "sub").mkdir(exist_ok=True)
            file.rename(self.lab.share / to) if to else file.unlink()
        if scans:
            self.rescan(waits)

    @rule(path=PATHS, tissue=TISSUES, metadata=METADATA, waits=WAITS)
    def upload(self, path, tissue, metadata, waits):
        reply = self.lab.try_upload(PurePath(path).name, bytes_of(tissue), **fields_of(metadata))
        assert reply.is_success or reply.json()["code"] == "patient_deleted"
        if reply.is_success:
            self.model.said[hashlib.sha256(bytes_of(tissue)).hexdigest()].update(fields_of(metadata).values())
        if waits:
            self.work()

    @rule(path=PATHS | st.none(), metadata=METADATA, waits=WAITS)
    def sheet(self, path, metadata, waits):
        fields = ({"slide": path} if path else {}) | fields_of(metadata)
        if len(fields.keys() - {"issuer"}) < 2:
            return
        if path is None:
            self.model.said[fields.get("accession") or fields["patient"]].update(fields.values())
        else:
            namesakes = [slide for slide in self.rows() if slide.name == PurePath(path).name]
            for slide in namesakes:
                self.model.say_of_file(slide, fields.values())
            self.model.of_name[PurePath(path).stem.lower()].update(fields.values())
        self.play(lambda: self.lab.sheet(f"{','.join(fields)}\n{','.join(fields.values())}"), False)
        if waits:
            self.work()

    @rule(number=NUMBERS, metadata=METADATA, confirms=st.booleans())
    def edit_or_confirm(self, number, metadata, confirms):
        if (slide := self.pick(number)) is None:
            return
        fields = {} if confirms else fields_of(metadata)
        vouches = confirms or (
            fields and fields.get("patient", slide.patient) == (slide.patient or fields.get("patient"))
        )
        shown = [slide.patient, slide.accession, slide.diagnosis] if vouches else []
        said = self.model.said[slide.fingerprint] if slide.fingerprint else self.model.of_unread[slide.id]
        said.update(filter(None, shown), fields.values())
        path = f"/slides/{slide.id}"
        send = (
            (lambda: self.lab.client.post(f"{path}/confirm"))
            if confirms
            else lambda: self.lab.client.patch(path, json=fields)
        )
        self.play(send, False)

    @rule(
        accession=ACCESSIONS,
        metadata=METADATA,
        status=st.sampled_from(["preliminary", "final", "corrected", "cancelled"]),
    )
    def send_case(self, accession, metadata, status):
        fields, minute = fields_of({**metadata, "accession": None}), next(self.minutes)
        self.model.said[accession].update(fields.values())
        self.play(lambda: self.lab.case(accession, minute, **fields, status=status), False)

    @rule(merged=IDENTITIES, into=IDENTITIES)
    def merge(self, merged, into):
        minute = next(self.minutes)
        self.play(lambda: self.lab.merge(merged, into, minute), False)
        self.model.said[merged[0]].add(into[0])
        self.model.said[into[0]].add(merged[0])

    @rule(number=NUMBERS)
    def delete_slide(self, number):
        if slide := self.pick(number):
            self.lab.delete(slide.id)

    @rule(identity=IDENTITIES)
    def delete_patient(self, identity):
        patient, issuer = identity
        theirs = [
            slide for slide in self.rows() if slide.patient == patient and issuer in (None, slide.issuer or issuer)
        ]
        reply = self.lab.delete_patient(patient, issuer)
        if not reply.is_success:
            assert reply.json()["code"] in ("ambiguous_patient", "patient_merged") or not theirs
            return
        rows = self.rows()
        assert not {slide.id for slide in theirs} & {slide.id for slide in rows}
        claimed = {slide.fingerprint for slide in rows if slide.patient}
        self.model.deleted_contents |= {each.fingerprint for each in theirs if not each.unconfirmed} - claimed - {None}
        if patient != "MRN-1":  # That is two issuers' identifier.
            self.model.deleted_patients.add(patient)
        self.work()

    @invariant()
    def a_vote_is_for_a_diagnosis_that_was_given_for_that_content(self):
        self.model.follow(rows := self.rows())
        for slide in rows:
            if slide.patches and (vote := labels_of(slide)["vote"]):
                assert vote in self.model.given_for(slide.fingerprint)

    @invariant()
    def no_search_returns_the_querys_patient(self):
        for slide in (each for each in self.rows() if each.patches):
            reply = self.lab.client.post("/search", json={"slide_id": slide.id, "k": 100}).raise_for_status().json()
            for hit in (each["slide"] for each in reply["hits"]):
                assert not slide.accession or hit["accession"] != slide.accession
                assert (
                    not slide.patient
                    or hit["patient"] != slide.patient
                    or {hit["issuer"], slide.issuer} == {"NORTH", "SOUTH"}
                )

    @invariant()
    def nothing_of_a_deleted_patient_is_served_or_left(self):
        if self.model.deleted_patients or self.model.deleted_contents:
            assert not any(slide.fingerprint in self.model.deleted_contents for slide in self.rows())
            stored = self.lab.data_folder() + str(self.lab.slides()).encode()
            assert not any(patient.encode() in stored for patient in self.model.deleted_patients)
            tissues = (CONTENTS[content] for content in self.model.deleted_contents)
            assert not any(tissue in stored for tissue in tissues if tissue != bytes_of(0))

    @invariant()
    def what_is_stored_follows_from_what_was_said(self):
        before = [(slide.patient_group, labels_of(slide)) for slide in self.rows()], self.lab.slides()
        with self.lab.archive.write() as session:
            refresh_metadata(session, keys := session.scalars(select(Slide.key)).all())
            regroup(session, slide_keys=keys)
        assert ([(slide.patient_group, labels_of(slide)) for slide in self.rows()], self.lab.slides()) == before


def test_no_history_mixes_up_loses_or_brings_back_a_patient(
    request, open_archive, database_url, recipe, tmp_path, monkeypatch
):
    embed_each_content_once(monkeypatch)
    numbers, asked = count(), os.environ.get("PARFOCAL_TEST_HISTORIES")

    def history():
        folder = tmp_path / str(next(numbers))
        url = database_url and request.getfixturevalue("postgres").new_database()
        return History(
            Laboratory(
                open_archive(home=folder / "home", database_url=url, recipe=recipe, archive_roots=[folder / "share"])
            )
        )

    how = {"max_examples": int(asked or 4), "derandomize": not asked, "stateful_step_count": 40}
    run_state_machine_as_test(history, settings=settings(**how, suppress_health_check=list(HealthCheck)))

"""Metadata becomes statements about content, slides get their patient's group, and training outlasts deletion."""

import hmac
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from parfocal_migrations.queueing import queue_job

revision = "0003"
down_revision = "0002"

_FIELDS = ("patient", "issuer", "accession", "site", "diagnosis", "institution", "stain", "preparation", "mpp")
_CONTENT = "CASE WHEN unconfirmed THEN 'former ' || id ELSE fingerprint END"
"""What a slide's metadata was given for. The former content's fingerprint was not kept."""


def upgrade() -> None:
    op.add_column("slides", sa.Column("conflict", sa.Text()))
    op.add_column("slides", sa.Column("patient_group", sa.BigInteger()))
    op.add_column("cases", sa.Column("revised_at", sa.DateTime()))
    op.execute("UPDATE cases SET revised_at = updated_at WHERE status IN ('corrected', 'cancelled')")
    op.add_column("idempotent_requests", sa.Column("slide_id", sa.Text()))
    op.create_index("ix_idempotent_requests_slide_id", "idempotent_requests", ["slide_id"])
    _make_statements()
    _group_patients()
    _pseudonymise_training()
    # It takes back what had landed on the wrong slide, and shows the conflicts that went unnoticed.
    queue_job("refresh_metadata")


def _make_statements() -> None:
    statements = op.create_table(
        "statements",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime()),
        sa.Column("stated", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("patient", sa.Text()),
        sa.Column("accession", sa.Text()),
        sa.Column("slide_key", sa.Integer()),
        sa.Column("content", sa.Text()),
        sa.Column("key_field", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("scope_id", sa.Integer()),
        sa.Column("loading", sa.Text()),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.Column("outside", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["scope_id"], ["sheet_scopes.id"], name="fk_statements_scope_id"),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_statements_slide_key", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_statements"),
    )
    same = "stated, patient, accession, slide_key, key_field, key, detail, scope_id, loading, settled, outside"
    op.execute(
        f"INSERT INTO statements (source, content, {same}) "
        f"SELECT 'sheet', (SELECT {_CONTENT} FROM slides WHERE slides.key = slide_key), {same} "
        "FROM sheet_rows ORDER BY id"
    )
    op.bulk_insert(statements, list(_given_directly()))
    for columns in (["accession"], ["content"], ["key", "key_field"], ["patient"], ["slide_key"]):
        op.create_index(f"ix_statements_{'_'.join(columns)}", "statements", columns)
    op.drop_table("sheet_rows")
    op.execute("ALTER TABLE slides DROP COLUMN sources")


def _given_directly() -> Iterator[dict[str, Any]]:
    """Values from edits, uploads and headers were kept on the slide alone."""
    query = f"SELECT key, {_CONTENT} AS content, sources, {', '.join(_FIELDS[:-1])}, stated_mpp AS mpp FROM slides"
    for slide in op.get_bind().execute(sa.text(query).columns(sources=sa.JSON())).mappings():
        for source in ("header", "edit"):
            if stated := {field: slide[field] for field in _FIELDS if slide["sources"].get(field) == source}:
                about = {"slide_key": slide["key"], "content": slide["content"], "key_field": "slide"}
                whose = {"patient": stated.get("patient"), "accession": stated.get("accession")}
                unnamed = {"key": "", "detail": "", "settled": True, "outside": False}
                yield {"source": source, "stated": stated, **about, **whose, **unnamed}


def _group_patients() -> None:
    """By patient and accession, so that no search finds its own patient before the slides are refreshed."""
    named = "SELECT key, patient, issuer, accession FROM slides WHERE patient IS NOT NULL OR accession IS NOT NULL"
    if slides := op.get_bind().execute(sa.text(named)).all():
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        bare = {patient for _, patient, issuer, _ in slides if not issuer}
        first: dict[object, int] = {}
        ties = [
            (row, first.setdefault(name, row))
            for row, (_, patient, issuer, accession) in enumerate(slides)
            for name in (patient and (patient, patient not in bare and issuer), accession)
            if name
        ]
        graph = coo_array(([1] * len(ties), tuple(zip(*ties, strict=True))), shape=(len(slides),) * 2)
        groups = connected_components(graph, directed=False)[1].tolist()
        rows = [{"key": slide.key, "number": group + 1} for slide, group in zip(slides, groups, strict=True)]
        op.get_bind().execute(sa.text("UPDATE slides SET patient_group = :number WHERE key = :key"), rows)
    op.create_index("ix_slides_patient_group", "slides", ["patient_group"])


def _pseudonymise_training() -> None:
    table = op.create_table(
        "training_pseudonyms",
        sa.Column("pseudonym", sa.Text(), nullable=False),
        sa.Column("classifier_key", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_key"], ["classifiers.key"], name="fk_training_pseudonyms_classifier_key", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("pseudonym", "classifier_key", name="pk_training_pseudonyms"),
    )
    trained = (
        "SELECT classifier_key, archive_id, fingerprint, accession, patient, issuer "
        "FROM state, trained_on JOIN slides ON slides.key = slide_key"
    )
    rows = set()
    for classifier_key, salt, content, accession, patient, issuer in op.get_bind().execute(sa.text(trained)):
        keys = (
            ("content", content),
            ("accession", accession),
            ("patient", patient, ""),
            ("patient", patient, issuer or "\t"),
        )
        digests = (hmac.digest(salt.encode(), "\0".join(key).encode(), "sha256") for key in keys if key[1])
        rows |= {(classifier_key, digest.hex()) for digest in digests}
    op.bulk_insert(table, [{"classifier_key": key, "pseudonym": pseudonym} for key, pseudonym in rows])
    op.drop_table("trained_on")

"""Storage format 1."""

from uuid import uuid4

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=True),
        sa.Column("revoked_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_api_keys"),
        sa.UniqueConstraint("digest", name="uq_api_keys_digest"),
    )
    op.create_table(
        "audit",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("actor_id", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("operation", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=True),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("request_id", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("key", name="pk_audit"),
        sa.UniqueConstraint("id", name="uq_audit_id"),
    )
    op.create_index("ix_audit_actor_id_key", "audit", ["actor_id", "key"])
    op.create_index("ix_audit_at", "audit", ["at"])
    op.create_index("ix_audit_target_key", "audit", ["target", "key"])
    op.create_table(
        "cases",
        sa.Column("accession", sa.Text(), nullable=False),
        sa.Column("patient", sa.Text(), nullable=True),
        sa.Column("issuer", sa.Text(), nullable=True),
        sa.Column("former_patients", sa.JSON(), nullable=False),
        sa.Column("site", sa.Text(), nullable=True),
        sa.Column("institution", sa.Text(), nullable=True),
        sa.Column("diagnosis", sa.Text(), nullable=True),
        sa.Column("status", sa.Text(), nullable=True),
        sa.Column("updated_at", sa.DateTime(), nullable=False),
        sa.Column("stamps", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("accession", name="pk_cases"),
    )
    op.create_index("ix_cases_patient", "cases", ["patient"])
    op.create_table(
        "changes",
        sa.Column("counter", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("nonce", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("counter", name="pk_changes"),
    )
    op.create_table(
        "classifiers",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("recipe_key", sa.Text(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.Column("settings", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("details", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("weights", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_classifiers"),
        sa.UniqueConstraint("id", name="uq_classifiers_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "evaluations",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_evaluations"),
        sa.UniqueConstraint("id", name="uq_evaluations_id"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
    )
    op.create_index("ix_events_created_at", "events", ["created_at"])
    op.create_table(
        "idempotent_requests",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("reply", sa.LargeBinary(), nullable=True),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_idempotent_requests"),
    )
    op.create_index("ix_idempotent_requests_expires_at", "idempotent_requests", ["expires_at"])
    op.create_table(
        "pacs",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("credentials", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("issuer", sa.Text(), nullable=True),
        sa.Column("timeout_seconds", sa.Double(), nullable=False),
        sa.Column("poll", sa.Text(), nullable=False),
        sa.Column("poll_seconds", sa.Double(), nullable=False),
        sa.Column("settle_seconds", sa.Double(), nullable=False),
        sa.Column("poll_after", sa.DateTime(), nullable=False),
        sa.Column("list_all_after", sa.DateTime(), nullable=True),
        sa.Column("polled_at", sa.DateTime(), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_pacs"),
    )
    op.create_table(
        "patient_merges",
        sa.Column("patient", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("into_patient", sa.Text(), nullable=False),
        sa.Column("into_issuer", sa.Text(), nullable=True),
        sa.Column("merged_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("patient", "issuer", name="pk_patient_merges"),
    )
    op.create_index("ix_patient_merges_into_patient", "patient_merges", ["into_patient"])
    op.create_table(
        "recipes",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("definition", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("dimensions", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_recipes"),
    )
    op.create_table(
        "roots",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("away", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_roots"),
        sa.UniqueConstraint("path", name="uq_roots_path"),
    )
    op.create_table(
        "sheet_scopes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("paths", sa.JSON(), nullable=False),
        sa.Column("confined", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_sheet_scopes"),
    )
    state = op.create_table(
        "state",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("archive_id", sa.Text(), nullable=False),
        sa.Column("restore_epoch", sa.Text(), nullable=False),
        sa.Column("counter", sa.BigInteger(), nullable=False),
        sa.Column("recipe_key", sa.Text(), nullable=True),
        sa.Column("next_recipe_key", sa.Text(), nullable=True),
        sa.Column("generation_id", sa.Integer(), nullable=True),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_state"),
    )
    op.create_table(
        "terms",
        sa.Column("field", sa.Text(), nullable=False),
        sa.Column("folded", sa.Text(), nullable=False),
        sa.Column("spelling", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("field", "folded", name="pk_terms"),
    )
    op.create_table(
        "tombstones",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("deletion_id", sa.Text(), nullable=False),
        sa.Column("of_patient", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "deletion_id", name="pk_tombstones"),
    )
    op.create_index("ix_tombstones_deletion_id", "tombstones", ["deletion_id"])
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("busy_until", sa.DateTime(), nullable=False),
        sa.Column("delivered_at", sa.DateTime(), nullable=True),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_webhooks"),
    )
    op.create_table(
        "deliveries",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("send_after", sa.DateTime(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["webhook_id"], ["webhooks.id"], name="fk_deliveries_webhook_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_created_at", "deliveries", ["created_at"])
    op.create_index("ix_deliveries_webhook_id_send_after", "deliveries", ["webhook_id", "send_after"])
    op.create_table(
        "generations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("recipe_key", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("bags_fitted", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("bags_added", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["recipe_key"], ["recipes.key"], name="fk_generations_recipe_key"),
        sa.PrimaryKeyConstraint("id", name="pk_generations"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "seen_series",
        sa.Column("pacs_name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("instances", sa.Integer(), nullable=False),
        sa.Column("since", sa.DateTime(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["pacs_name"], ["pacs.name"], name="fk_seen_series_pacs_name", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("pacs_name", "digest", name="pk_seen_series"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("is_link", sa.Boolean(), nullable=False),
        sa.Column("principal_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=True),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["key_id"], ["api_keys.id"], name="fk_sessions_key_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
    )
    op.create_index("ix_sessions_expires_at", "sessions", ["expires_at"])
    op.create_table(
        "slides",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("stem", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("root_id", sa.Integer(), nullable=True),
        sa.Column("relative_path", sa.Text(), nullable=True),
        sa.Column("size_bytes", sa.BigInteger(), nullable=True),
        sa.Column("mtime_ns", sa.BigInteger(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("file_changed", sa.Boolean(), nullable=False),
        sa.Column("duplicate_of_key", sa.Integer(), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("stated_mpp", sa.Double(), nullable=True),
        sa.Column("fallback_mpp", sa.Double(), nullable=True),
        sa.Column("mpp", sa.Double(), nullable=True),
        sa.Column("scale_source", sa.Text(), nullable=True),
        sa.Column("format", sa.Text(), nullable=True),
        sa.Column("width", sa.Integer(), nullable=True),
        sa.Column("height", sa.Integer(), nullable=True),
        sa.Column("patches", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("coverage", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("quality", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("next_patches", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("next_coverage", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("patient", sa.Text(), nullable=True),
        sa.Column("issuer", sa.Text(), nullable=True),
        sa.Column("accession", sa.Text(), nullable=True),
        sa.Column("site", sa.Text(), nullable=True),
        sa.Column("diagnosis", sa.Text(), nullable=True),
        sa.Column("institution", sa.Text(), nullable=True),
        sa.Column("stain", sa.Text(), nullable=True),
        sa.Column("preparation", sa.Text(), nullable=True),
        sa.Column("diagnosis_inherited", sa.Boolean(), nullable=False),
        sa.Column("diagnosis_preliminary", sa.Boolean(), nullable=False),
        sa.Column("attributes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("sources", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("unconfirmed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["duplicate_of_key"], ["slides.key"], name="fk_slides_duplicate_of_key", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["root_id"], ["roots.id"], name="fk_slides_root_id"),
        sa.PrimaryKeyConstraint("key", name="pk_slides"),
        sa.UniqueConstraint("id", name="uq_slides_id"),
        sa.UniqueConstraint("root_id", "relative_path", name="uq_slides_root_id_relative_path"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_slides_accession", "slides", ["accession"])
    op.create_index(
        "ix_slides_browsing",
        "slides",
        ["status", "site", "diagnosis", "stain", "preparation", "institution", "name", "patient", "accession"],
        postgresql_where=sa.false(),
    )
    op.create_index("ix_slides_diagnosis_key", "slides", ["diagnosis", "key"])
    op.create_index("ix_slides_duplicate_of_key", "slides", ["duplicate_of_key"])
    op.create_index("ix_slides_fingerprint", "slides", ["fingerprint"])
    op.create_index("ix_slides_name", "slides", ["name"])
    op.create_index("ix_slides_patient", "slides", ["patient"])
    op.create_index("ix_slides_institution_key", "slides", ["institution", "key"])
    op.create_index("ix_slides_preparation_key", "slides", ["preparation", "key"])
    op.create_index("ix_slides_site_key", "slides", ["site", "key"])
    op.create_index("ix_slides_size_bytes", "slides", ["size_bytes"])
    op.create_index("ix_slides_stain_key", "slides", ["stain", "key"])
    op.create_index("ix_slides_status_key", "slides", ["status", "key"])
    op.create_index("ix_slides_stem", "slides", ["stem"])
    op.create_table(
        "bags",
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("recipe_key", sa.Text(), nullable=False),
        sa.Column("magnification", sa.Integer(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("positions", sa.LargeBinary(), nullable=True),
        sa.Column("features", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["recipe_key"], ["recipes.key"], name="fk_bags_recipe_key"),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_bags_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("slide_key", "recipe_key", "magnification", name="pk_bags"),
    )
    op.create_table(
        "descriptors",
        sa.Column("generation_id", sa.Integer(), nullable=False),
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("arrays", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["generation_id"], ["generations.id"], name="fk_descriptors_generation_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_descriptors_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("generation_id", "slide_key", name="pk_descriptors"),
    )
    op.create_index("ix_descriptors_slide_key", "descriptors", ["slide_key"])
    op.create_table(
        "fetched_series",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_fetched_series_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", name="pk_fetched_series"),
    )
    op.create_index("ix_fetched_series_slide_key", "fetched_series", ["slide_key"])
    op.create_table(
        "jobs",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("slide_key", sa.Integer(), nullable=True),
        sa.Column("payload", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("result", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("run_after", sa.DateTime(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("lease_token", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.DateTime(), nullable=True),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=True),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
        sa.Column("expires_at", sa.DateTime(), nullable=True),
        sa.Column("attachment", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_jobs_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", name="pk_jobs"),
        sa.UniqueConstraint("id", name="uq_jobs_id"),
    )
    op.create_index("ix_jobs_expires_at", "jobs", ["expires_at"])
    op.create_index("ix_jobs_slide_key", "jobs", ["slide_key"])
    op.create_index("ix_jobs_status_lane_priority_key", "jobs", ["status", "lane", "priority", "key"])
    op.create_index("ix_jobs_subject", "jobs", ["subject"])
    op.create_table(
        "marked_bags",
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("magnification", sa.Integer(), nullable=False),
        sa.Column("recipe_key", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("mpp", sa.Double(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("positions", sa.LargeBinary(), nullable=False),
        sa.Column("features", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_marked_bags_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("slide_key", "magnification", name="pk_marked_bags"),
    )
    op.create_table(
        "predictions",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("classifier_key", sa.Integer(), nullable=False),
        sa.Column("pending", sa.Boolean(), nullable=False),
        sa.Column("probabilities", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("evidence", sa.JSON(none_as_null=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["classifier_key"], ["classifiers.key"], name="fk_predictions_classifier_key", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_predictions_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", name="pk_predictions"),
        sa.UniqueConstraint("slide_key", "classifier_key", name="uq_predictions_slide_key_classifier_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_predictions_classifier_key", "predictions", ["classifier_key"])
    op.create_index("ix_predictions_pending_key", "predictions", ["pending", "key"])
    op.create_table(
        "previews",
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("thumbnail_jpeg", sa.LargeBinary(), nullable=False),
        sa.Column("mask_png", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_previews_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("slide_key", name="pk_previews"),
    )
    op.create_table(
        "sheet_rows",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("scope_id", sa.Integer(), nullable=True),
        sa.Column("loading", sa.Text(), nullable=True),
        sa.Column("key_field", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("patient", sa.Text(), nullable=True),
        sa.Column("accession", sa.Text(), nullable=True),
        sa.Column("stated", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("slide_key", sa.Integer(), nullable=True),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.Column("outside", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["scope_id"], ["sheet_scopes.id"], name="fk_sheet_rows_scope_id"),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_sheet_rows_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_sheet_rows"),
    )
    op.create_index("ix_sheet_rows_accession", "sheet_rows", ["accession"])
    op.create_index("ix_sheet_rows_key_key_field", "sheet_rows", ["key", "key_field"])
    op.create_index("ix_sheet_rows_patient", "sheet_rows", ["patient"])
    op.create_index("ix_sheet_rows_slide_key", "sheet_rows", ["slide_key"])
    op.create_table(
        "trained_on",
        sa.Column("slide_key", sa.Integer(), nullable=False),
        sa.Column("classifier_key", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["classifier_key"], ["classifiers.key"], name="fk_trained_on_classifier_key", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_trained_on_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("slide_key", "classifier_key", name="pk_trained_on"),
    )
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("length", sa.BigInteger(), nullable=False),
        sa.Column("metadata_header", sa.Text(), nullable=False),
        sa.Column("touched_at", sa.DateTime(), nullable=False),
        sa.Column("planned_slide_id", sa.Text(), nullable=True),
        sa.Column("slide_key", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["slide_key"], ["slides.key"], name="fk_uploads_slide_key", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
    )
    op.create_index("ix_uploads_slide_key", "uploads", ["slide_key"])
    if op.get_bind().dialect.name == "postgresql":
        # Features and codes do not compress, and Postgres would spend time finding that out for every row.
        for table, column in (("bags", "features"), ("marked_bags", "features"), ("descriptors", "arrays")):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE EXTERNAL")
    op.bulk_insert(
        state, [{"id": 1, "archive_id": uuid4().hex, "restore_epoch": uuid4().hex, "counter": 0, "paused": False}]
    )

"""What workers can do. Functions are named by string, so a process imports only those it runs."""

HANDLERS = {
    "index": "parfocal_workers.jobs.indexing:index_slide",
    "embed_file": "parfocal_workers.jobs.indexing:embed_file",
    "embed_query": "parfocal_workers.jobs.regions:embed_query",
    "index_region": "parfocal_workers.jobs.regions:index_region",
    "scan": "parfocal_workers.jobs.scanning:scan",
    "change_recipe": "parfocal_workers.jobs.recipe_change:change_recipe",
    "reembed": "parfocal_workers.jobs.recipe_change:reembed",
    "refresh_metadata": "parfocal_workers.jobs.metadata:refresh_all",
    "refit": "parfocal_workers.jobs.refit:refit",
    "check_features": "parfocal_workers.jobs.refit:refit_if_misscaled",
    "evaluate": "parfocal_workers.jobs.evaluation:evaluate",
    "train": "parfocal_workers.jobs.training:train",
    "predict": "parfocal_workers.jobs.prediction:predict",
    "fetch": "parfocal_workers.jobs.pacs:fetch",
}
"""By job kind: `handler(archive, lease)`."""

DUTIES = {
    "parfocal_workers.duties.sweeper:sweep": 2.0,
    "parfocal.operations.clock:correct_times": 60.0,
    "parfocal.deletion.leftovers:retry_emptying_write_ahead_log": 2.0,
    "parfocal.queries.regions.marks:refresh_marks": 60.0,
    "parfocal.index.refits:refit_if_drifted": 60.0,
    "parfocal.hospital.webhooks.deliveries:deliver": 1.0,
    "parfocal.hospital.pacs.polling:poll": 1.0,
    "parfocal.hospital.upkeep:prune": 300.0,
    "parfocal_workers.duties.housekeeping:tidy_up": 3600.0,
    "parfocal_workers.jobs.scanning:tend_shares": 2.0,
    "parfocal_workers.jobs.scanning:watch_folders": 2.0,
}
"""`duty(archive)` and the seconds between its runs. Every supervisor runs them, so several may at once."""

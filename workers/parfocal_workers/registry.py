"""What workers can do. Functions are named by string, so a process imports only those it runs."""

HANDLERS = {
    "index": "parfocal_workers.indexing:index_slide",
    "embed_file": "parfocal_workers.indexing:embed_file",
    "embed_query": "parfocal_workers.regions:embed_query",
    "index_region": "parfocal_workers.regions:index_region",
    "scan": "parfocal_workers.scanning:scan",
    "change_recipe": "parfocal_workers.recipe_change:change_recipe",
    "reembed": "parfocal_workers.recipe_change:reembed",
    "refresh_metadata": "parfocal_workers.metadata:refresh_all",
    "refit": "parfocal_workers.refit:refit",
    "check_features": "parfocal_workers.refit:refit_if_misscaled",
    "evaluate": "parfocal_workers.evaluation:evaluate",
    "train": "parfocal_workers.training:train",
    "predict": "parfocal_workers.prediction:predict",
    "fetch": "parfocal_workers.pacs:fetch",
}
"""By job kind: `handler(archive, lease)`."""

DUTIES = {
    "parfocal_workers.sweeper:sweep": 2.0,
    "parfocal.archive.upkeep.clock:correct_times": 60.0,
    "parfocal.archive.leftovers:retry_emptying_write_ahead_log": 2.0,
    "parfocal.archive.marks:refresh_marks": 60.0,
    "parfocal.archive.drift:refit_if_drifted": 60.0,
    "parfocal.hospital.deliveries:deliver": 1.0,
    "parfocal.hospital.polling:poll": 1.0,
    "parfocal.hospital.upkeep:prune": 300.0,
    "parfocal_workers.housekeeping:tidy_up": 3600.0,
    "parfocal_workers.scanning:tend_shares": 2.0,
    "parfocal_workers.scanning:watch_folders": 2.0,
}
"""`duty(archive)` and the seconds between its runs. Every supervisor runs them, so several may at once."""

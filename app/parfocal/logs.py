"""Logging. Patient identifiers, file names and keys stay out of it."""

import logging


def configure_logging(level: int = logging.INFO) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    for package in ("parfocal", "parfocal_workers"):
        logging.getLogger(package).setLevel(level)

"""The slides of a training job, which stay the same from one attempt to the next, and the scores on them."""

import shutil

from sqlalchemy import select

from parfocal.archive.handle import Archive
from parfocal.db.database import state_of
from parfocal.db.tables import Slide
from parfocal.errors import Unavailable
from parfocal.index.feature_lengths import misscaled_slides
from parfocal.search.evaluation.scores import Scores, score
from parfocal.training.cohorts import TRAINABLE, Cohort, select_cohort
from parfocal_models.training.runs import TrainingRun, replace_file
from parfocal_models.training.settings import ArchiveSettings
from parfocal_models.training.splits import ClassLabels, Indices

SLIDE_GONE = Unavailable("slide_deleted", "A slide was deleted during training. Retry the job to train without it.")


def settled_cohort(archive: Archive, settings: ArchiveSettings, run: TrainingRun) -> tuple[Cohort, ClassLabels]:
    """Slides added since the first attempt are ignored. If one has gone, or the recipe changed, the run starts over."""
    record = run.folder / "cohort.json"
    cohort = Cohort.model_validate_json(record.read_bytes()) if record.exists() else None
    with archive.read() as session:
        ready = set(session.scalars(select(Slide.key).where(TRAINABLE)))
        if not (
            cohort
            and cohort.recipe_key == state_of(session).recipe_key
            and ready.issuperset(member.slide_key for member in cohort.members)
        ):
            cohort = _without_misscaled(archive, select_cohort(session, settings))
            shutil.rmtree(run.folder, ignore_errors=True)
            replace_file(record, cohort.model_dump_json().encode())
    return cohort, ClassLabels.of(
        [member.label for member in cohort.members], [member.group for member in cohort.members]
    )


def _without_misscaled(archive: Archive, cohort: Cohort) -> Cohort:
    if misscaled := misscaled_slides(archive, [member.slide_key for member in cohort.members]):
        cohort.members = [member for member in cohort.members if member.slide_key not in misscaled]
        cohort.notes.append(f"Slides left out because their features are on another scale: {len(misscaled)}.")
    return cohort


def scores_of(labels: ClassLabels, slides: Indices, predicted: Indices) -> Scores:
    truth, said = ([labels.classes[target] for target in targets] for targets in (labels.targets[slides], predicted))
    return score(truth, said, [labels.patients[slide] for slide in slides])

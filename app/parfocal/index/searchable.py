"""Making slides searchable, which every way into the archive ends with."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from parfocal.archive.bags import Bags, patch_counts, store_bags
from parfocal.db.changes import record_changes
from parfocal.db.database import state_of
from parfocal.db.tables import GenerationRow, Slide
from parfocal.index.descriptors import replace_descriptors
from parfocal.index.first_fit import add_missing_hashes, fit_again_if_few
from parfocal.index.generations import Generation, add_generation
from parfocal.index.refits import refit_if_doubled
from parfocal.training.predictions import renew_predictions


def make_searchable(session: Session, recipe_key: str, slides: Sequence[tuple[Slide, Bags]]) -> None:
    """Bags of the archive's next recipe are stored and described too, and are searched once that takes over."""
    bags_by_key = {slide.key: bags for slide, bags in slides}
    store_bags(session, recipe_key, bags_by_key)
    generations = _describe_in_generations(session, recipe_key, slides)
    if recipe_key == state_of(session).recipe_key:
        for slide, bags in slides:
            slide.patches = patch_counts(bags)
        record_changes(session, bags_by_key)
        renew_predictions(session, bags_by_key)
        if len(generations) == 1:
            refit_if_doubled(session, generations[0])


def _describe_in_generations(
    session: Session, recipe_key: str, slides: Sequence[tuple[Slide, Bags]]
) -> Sequence[GenerationRow]:
    """In the one in use and in any being built, which it returns."""
    state, bags_by_key = state_of(session), {slide.key: bags for slide, bags in slides}
    if state.generation_id is None:
        state.generation_id = add_generation(session, Generation(recipe_key), bags_fitted={}).id
    added = Counter(str(each) for slide, bags in slides for each in bags if str(each) not in slide.patches)
    rows = session.scalars(select(GenerationRow).where(GenerationRow.recipe_key == recipe_key)).all()
    for row in rows:
        replace_descriptors(session, row.id, add_missing_hashes(session, row, bags_by_key).describe_all(bags_by_key))
        row.bags_added = dict(added + Counter(row.bags_added))
        if row.id == state.generation_id:
            fit_again_if_few(session, row)
    return rows

"""The sheets that commands take, and what they say of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from parfocal.cli.output import counted, say

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive
    from parfocal.metadata.sheets.folders import FolderSheet
    from parfocal.metadata.sheets.reading import Options
    from parfocal.metadata.sheets.report import SheetReport


_MOST_IGNORED = 12
_OUTCOMES = {
    "unmatched": "unmatched, and kept for slides that arrive later",
    "ambiguous": "ambiguous, and not applied",
    "conflicting": "conflicting, and not applied",
    "invalid": "invalid, and not applied",
    "outdated": "corrected since; the correction stays, unless `parfocal metadata --overwrite` replaces it",
    "deleted": "about a deleted slide or patient, and not stored",
}


def described(report: "SheetReport", *, changes: bool = True) -> str:
    from parfocal.metadata.sheets.reading import listed

    mapping = [f"{field} from '{heading}'" for field, heading in report.columns.items()]
    lines = [f"Columns: {', '.join(mapping + [f'{heading!r} kept' for heading in report.kept])}."]
    if report.ignored:
        shown = report.ignored[: _MOST_IGNORED if report.applied else None]
        more = f" and {len(report.ignored) - len(shown):,} more" * (shown != report.ignored)
        lines.append(f"Not stored: {', '.join(shown)}{more}. Use --column or --keep for any that you need.")
    lines.append(f"{counted(report.matched, 'row')} matched.")
    if changes:
        fields = ", ".join(f"{field} {count:,}" for field, count in report.changes.items())
        verb = "changed" if report.applied else "would change"
        lines.append(f"{counted(report.slides_changed, 'slide')} {verb}{f' ({fields})' if fields else ''}.")
    if not report.applied:
        lines += [
            f"  {each.slide}: {each.field} {each.old or '(blank)'} -> {each.new or '(blank)'}"
            for each in report.examples
        ]
    lines += [f"{listed(numbers)}: {text}." for kind, text in _OUTCOMES.items() if (numbers := getattr(report, kind))]
    return "\n".join(lines + report.messages + ["This was a dry run: nothing was stored."] * (not report.applied))


@dataclass(frozen=True)
class Sheets:
    """The sheet that a command was given, and those at the top of its folders."""

    archive: "Archive"
    sheets: Sequence["FolderSheet"]

    @classmethod
    def read(
        cls,
        archive: "Archive",
        paths: Sequence[Path],
        named: Path | None,
        options: "Options | None" = None,
        *,
        skip_bad_rows: bool = False,
    ) -> Self:
        from parfocal.metadata.sheets.folders import read_sheets

        return cls(archive, read_sheets(archive.settings, paths, named, options, skip_bad_rows=skip_bad_rows))

    @property
    def paths(self) -> set[Path]:
        return {each.path for each in self.sheets}

    def hold(self) -> None:
        """Store the rows before their slides, so that each slide has its scale by the time it is indexed."""
        for each in self.sheets:
            each.load(self.archive, before_scan=True)

    def apply(self) -> list["SheetReport"]:
        return [each.load(self.archive) for each in self.sheets]

    def announce(self, reports: Sequence["SheetReport"], said: Sequence["SheetReport"] = ()) -> None:
        """Of a sheet that was applied again, only if that has changed what was `said`."""
        known = [described(report, changes=False) for report in said]
        for number, (each, report) in enumerate(zip(self.sheets, reports, strict=True)):
            if (text := described(report, changes=False)) not in known[number : number + 1]:
                say(f"Applied {each.path}. {text}")

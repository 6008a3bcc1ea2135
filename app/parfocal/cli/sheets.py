"""`metadata`, and the sheets that other commands take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import typer

from parfocal.cli.opening import open_archive
from parfocal.cli.output import AsJson, counted, print_json, printable, say

if TYPE_CHECKING:
    from parfocal.archive.handle import Archive
    from parfocal.metadata.sheets.folders import FolderSheet
    from parfocal.metadata.sheets.reading import Options
    from parfocal.metadata.sheets.report import SheetReport

commands = typer.Typer()

Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=HEADING", help="Read a field from this column; FIELD= leaves it out."),
]
Keep = Annotated[
    list[str] | None, typer.Option(metavar="HEADING", help="Store this column too. No other column is stored.")
]
Labels = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="A table of two columns: a diagnosis as written, and its label."),
]
Worksheet = Annotated[str | None, typer.Option(metavar="NAME", help="Which of a workbook's sheets to read.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Leave out conflicting and invalid rows instead of refusing the sheet.")
]

_MOST_IGNORED = 12
_OUTCOMES = {
    "unmatched": "unmatched, and kept for slides that arrive later",
    "ambiguous": "ambiguous, and not applied",
    "conflicting": "conflicting, and not applied",
    "invalid": "invalid, and not applied",
    "outdated": "corrected since; the correction stays, unless `parfocal metadata --overwrite` replaces it",
    "deleted": "about a deleted slide or patient, and not stored",
}


@commands.command()
def metadata(
    sheet: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV, TSV, Excel or ODS file.")],
    columns: Columns = None,
    keep: Keep = None,
    labels: Labels = None,
    worksheet: Worksheet = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the columns and the changes; store nothing.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Apply even values that were corrected since.")
    ] = False,
    skip_bad_rows: SkipBadRows = False,
    as_json: AsJson = False,
) -> None:
    """Load a sheet of patients, diagnoses and other metadata.

    Rows name a slide, an accession or a patient, and may come before their slides. Blank cells erase nothing.
    """
    from parfocal.cli.waiting import wait_for_rescaled
    from parfocal.metadata.sheets.loading import load_sheet
    from parfocal.metadata.sheets.reading import Options, read_sheet

    archive = open_archive()
    read = read_sheet(sheet, Options(columns or (), keep or (), labels, worksheet), archive.settings)
    if not (skip_bad_rows or dry_run):
        read.refuse_faults()
    with wait_for_rescaled(archive):
        report = load_sheet(archive, read, dry_run=dry_run, overwrite=overwrite)
        if as_json:
            print_json(report.model_dump())
        else:
            print(printable(described(report)), flush=True)
    raise typer.Exit(1 if read.faults and not skip_bad_rows else 0)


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

"""What a person sees of `farm package` and `farm publish`."""

from __future__ import annotations

from pathlib import Path

from rich.text import Text

from farm.build.report.records import Report
from farm.cli.display import BuildDisplay, new_console, new_table
from farm.cli.text import printable
from farm.publish.run import PublishingProgress, Upload
from farm.units import scaled

_STYLES = {"uploaded": "green", "already there": "dim", "conflict": "bold red", "failed": "bold red"}


class PublishingDisplay(BuildDisplay, PublishingProgress):
    def uploading(self) -> None:
        self.close()

    def announce(self, upload: Upload) -> None:
        self._say(f"{upload.file} to {upload.url}: {upload.status}")

    def show(self, report: Report, output: Path) -> None:
        if "uploads" in report.more:
            table = new_table("file", "to", "status")
            for upload in report.more["uploads"]:
                status = Text(upload["status"], _STYLES.get(upload["status"], "yellow"))
                table.add_row(upload["file"], printable(f"{upload['type']} at {upload['url']}"), status)
        else:
            table = new_table("package", "size")
            for package in report.more.get("packages", ()):
                table.add_row(printable(str(output / package["path"])), f"{scaled(package['bytes'])}B")
        if table.row_count:
            new_console().print(table, "")
        skipped = [job.check.reason if job.check.status == "skipped" and not job.error else None for job in report.jobs]
        self.tell(report, "not checked", skipped)
        self.conclude(report, output)
        if report.error:
            self._say(report.error, "bold red")

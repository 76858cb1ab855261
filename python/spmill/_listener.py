"""Shows a job's notes and progress."""

import logging
import re
import sys
import warnings

LOG = logging.getLogger("spmill")

# Each note is shown once, because a call in a loop would otherwise repeat it.
SHOWN_NOTES: set[str] = set()

# The bar appears with this report of progress, so that short work shows none.
FIRST_REPORT_SHOWN = 3


#: The name of each temporary file that holds a frame or an array of ids.
TABLE_FILE = "given-table.parquet"
TABLE_PATH = re.compile(rf"/\S*/{re.escape(TABLE_FILE)}")


def hide_path(text: str, temporary_path: str | None) -> str:
    """Replaces the name of a temporary file that holds an operand, which would mean nothing to the caller."""
    text = TABLE_PATH.sub("the table given", text)
    return text.replace(temporary_path, "the matrix given") if temporary_path else text


class Listener:
    """Prints notes, and draws a progress bar in a terminal or a notebook."""

    reports = width = 0

    def __init__(self, quiet: bool, notes: bool, temporary_path: str | None) -> None:
        self.quiet, self.notes, self.temporary_path = quiet, notes, temporary_path

    def note(self, text: str) -> None:
        if (text := hide_path(text, self.temporary_path)) not in SHOWN_NOTES:
            SHOWN_NOTES.add(text)
            LOG.info("%s", text)
            if self.notes and not self.quiet:
                self.clear()
                print(f"spmill: {text}", file=sys.stderr)

    def warn(self, text: str) -> None:
        """Warns at the first line outside this package."""
        self.clear()
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("spmill."):
            frame, level = frame.f_back, level + 1
        warnings.warn(hide_path(text, self.temporary_path), RuntimeWarning, stacklevel=level)

    def progress(self, phase: str, done: int, total: int, seconds_left: float | None) -> None:
        self.reports += 1
        is_interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if self.quiet or self.reports < FIRST_REPORT_SHOWN or not is_interactive:
            return
        share = min(done / max(total, 1), 1)
        left = "" if seconds_left is None else f", {seconds_left:.0f} s left"
        line = f"{phase[:30]} [{'=' * round(20 * share):20}] {share:.0%}{left}"
        print(f"\r{line:{self.width}}", end="", file=sys.stderr, flush=True)
        self.width = len(line)

    def clear(self) -> None:
        if self.width:
            print(f"\r{'':{self.width}}\r", end="", file=sys.stderr, flush=True)
            self.width = 0

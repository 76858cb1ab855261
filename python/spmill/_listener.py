"""Shows a job's notes and progress."""

import logging
import sys

LOG = logging.getLogger("spmill")

# A call in a loop would otherwise say the same thing each time.
SAID: set[str] = set()

# The reports that pass before any is shown, so that short work shows none.
PATIENCE = 3


def renamed(text: str, stand_in: str | None) -> str:
    return text.replace(stand_in, "the matrix given") if stand_in else text


class Listener:
    """One line that rewrites itself, in a terminal or a notebook."""

    reports = width = 0

    def __init__(self, quiet: bool, notes: bool, stand_in: str | None) -> None:
        self.quiet, self.notes, self.stand_in = quiet, notes, stand_in

    def note(self, text: str) -> None:
        if (text := renamed(text, self.stand_in)) not in SAID:
            SAID.add(text)
            LOG.info("%s", text)
            if self.notes and not self.quiet:
                self.clear()
                print(f"spmill: {text}", file=sys.stderr)

    def progress(self, phase: str, done: int, total: int, seconds_left: float | None) -> None:
        self.reports += 1
        watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if self.quiet or self.reports < PATIENCE or not watched:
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

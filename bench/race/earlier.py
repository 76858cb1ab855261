"""An earlier spmill, as one more peer."""

import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def program(against: str, folder: Path) -> Path:
    """Builds a commit under `folder`, once. A file that exists is taken to be a program that is built already."""
    if Path(against).is_file():
        return Path(against).resolve()
    git = ["git", "-C", str(REPOSITORY)]
    commit = subprocess.check_output([*git, "rev-parse", "--verify", f"{against}^{{commit}}"], text=True).strip()
    tree = folder.resolve() / "commits" / commit
    built = tree / "target" / "release" / "spmill"
    if not built.exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output([*git, "archive", commit])
        subprocess.run(["tar", "x"], input=archive, cwd=tree, check=True)
        build = ["cargo", "build", "--quiet", "--locked", "--release", "--target-dir", "target", "--bin", "spmill"]
        subprocess.run(build, cwd=tree, check=True)
    return built

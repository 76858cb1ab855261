"""The releases of PyTorch Geometric whose source this package follows."""

from __future__ import annotations

import torch_geometric

RELEASES = ("2.6", "2.7", "2.8")


def unrecognised(reason: str) -> RuntimeError:
    return RuntimeError(
        f"spmill.pyg does not recognise torch_geometric {torch_geometric.__version__}: {reason}; "
        f"install a release from {RELEASES[0]} to {RELEASES[-1]}, or a newer spmill"
    )


def check_release() -> None:
    if ".".join(torch_geometric.__version__.split(".")[:2]) not in RELEASES:
        raise unrecognised("its layers may compute something else")

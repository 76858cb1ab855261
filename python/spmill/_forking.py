"""Keeps a `fork` away from the moments at which a child could inherit a lock that nobody will release."""

import os
import threading

from . import _native

#: A fork waits for this. It is held around library code that takes locks of its own, such as an import.
FORK_LOCK = threading.RLock()

os.register_at_fork(before=FORK_LOCK.acquire, after_in_parent=FORK_LOCK.release, after_in_child=FORK_LOCK.release)
os.register_at_fork(before=_native.before_fork)

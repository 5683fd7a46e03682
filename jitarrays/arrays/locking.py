"""The lock that makes reading a handle and rebinding it to an updated value one atomic step."""

import os
import threading

# One lock serves all handles: an update only traces a few nodes, and a lock for each would slow down every
# operation. Convert other libraries' arrays before acquiring it, as they may wait for threads that need it.
update_lock = threading.RLock()

if hasattr(os, "register_at_fork"):  # the thread that holds the lock does not exist in a child process
    os.register_at_fork(after_in_child=update_lock._at_fork_reinit)  # type: ignore[attr-defined]

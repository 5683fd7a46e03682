"""What users can ask of the compiler and the runtime: flags, backends, and the launch history."""

from jitarrays.runtime.interrupts import install_unraisable_hook

install_unraisable_hook()

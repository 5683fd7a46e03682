"""Renew the type stubs, the API reference and the capability tables."""

from tools import capabilities, reference, stubs
from tools.api import ROOT

for name, text in (
    stubs.generate_files() | reference.generate_files() | capabilities.generate_files()
).items():
    path = ROOT / name
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")
        print("wrote", name)

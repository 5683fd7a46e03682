import inspect

from tools import api, reference

BASES = {"ArrayBase", "AnyArray"}  # the reference lists their members instead


def test_the_reference_is_current():
    for name, text in reference.generate_files().items():
        assert (api.ROOT / name).read_text("utf-8") == text, "run `python -m tools`"


def test_every_export_is_listed_under_a_topic():
    sections = reference.list_sections()
    listed = {name for entries in sections.values() for name, _ in entries}
    assert {x.name for x in api.list_exports() if not inspect.ismodule(x.value)} - listed == BASES
    assert "Further functions" not in sections


def test_every_public_name_has_a_docstring():
    entries = [entry for section in reference.list_sections().values() for entry in section]
    entries += [
        (f"{name}.{member}", x) for name, value in entries for member, x in reference.list_own_members(value)
    ]
    entries += [(x.name, x.value) for x in api.list_exports()]
    described = {name: value.__doc__ for name, value in entries if not reference.is_constant(value)}
    assert not [name for name, text in described.items() if not text or text.startswith(f"{name}(")]

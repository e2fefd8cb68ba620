"""The generated files are current, and the permissions stay as narrow as documented."""

from pathlib import Path

import pytest

from deletionguard.api.base import Model
from deletionguard.install import permissions
from deletionguard.install.crds import DEFINITIONS
from deletionguard.install.generate import files
from deletionguard.install.schema import structural

ROOT = Path(__file__).parents[2]


def test_no_generated_file_has_drifted():
    stale = [name for name, text in files().items() if (ROOT / name).read_text() != text]
    assert stale == [], "run `make generate`"


@pytest.mark.parametrize(
    "directory", ["crds", "charts/deletionguard/crds", "charts/deletionguard-crds/templates"]
)
def test_no_file_is_left_over(directory):
    assert {f"{directory}/{path.name}" for path in (ROOT / directory).iterdir()} <= set(files())


def fields(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


@pytest.mark.parametrize("definition", DEFINITIONS, ids=lambda each: each.resource.kind)
def test_every_field_is_described(definition):
    parts = definition.schema()["properties"]
    found = [each for part in ("spec", "status") for each in fields(parts[part], part)]
    assert found
    assert [path for path, field in found if not field.get("description")] == []


def test_a_field_of_two_types_is_refused():
    class Loose(Model):
        port: int | str

    with pytest.raises(ValueError, match="one type"):
        structural(Loose, defaults=False)


def test_the_operator_has_no_wildcard_and_no_cluster_wide_secrets():
    for rule in permissions.OPERATOR.rules():
        assert "*" not in rule["apiGroups"] + rule["resources"] + rule["verbs"]
        assert "secrets" not in rule["resources"]

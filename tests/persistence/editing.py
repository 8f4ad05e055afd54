"""Editing of model files and of serialized models."""

import json
from zipfile import ZipFile

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.persistence._archive import ArchiveReader, StoredObject, write_value


def rewrite_file(path, stored_model=None, **description_changes):
    """Replace the model or parts of the description, without the checks of save_model."""
    with path.open("rb") as file:
        reader = ArchiveReader(file)
        description = json.loads(reader.read_bytes("rosa-sklearn.json")) | description_changes
        if stored_model is None:
            stored_model = reader.read_value("model.json")
    with ZipFile(path, "w") as archive:
        archive.writestr("rosa-sklearn.json", json.dumps(description))
        write_value(archive, "model.json", stored_model)


def find_stored_state(stored_model, name):
    objects = find_nested_instances(stored_model, StoredObject)
    return next(stored.state for stored in objects if stored.name == name)

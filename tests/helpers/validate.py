"""Checks the JSON Lines on standard input, and prints how many there were.

The argument is a JSON Schema's file, or `ocsf` for the schema that ocsf-json-schema makes from
OCSF's own definition of the class and the version that each line names.
"""
import json
import sys
from typing import Any

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema


def ocsf_schema(event: dict[str, Any]) -> dict[str, Any]:
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=event["metadata"]["version"]))
    name = schemas.lookup_class_name_from_uid(class_uid=event["class_uid"])
    return schemas.get_class_schema(class_name=name, profiles=event["metadata"]["profiles"])


def main() -> None:
    records: list[dict[str, Any]] = [json.loads(line) for line in sys.stdin]
    if sys.argv[1] == "ocsf":
        schema = ocsf_schema(records[0])
    else:
        with open(sys.argv[1]) as file:
            schema = json.load(file)
        Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    errors = [f"{error.json_path}: {error.message[:300]}" for record in records for error in validator.iter_errors(record)]
    if errors:
        sys.exit("\n".join(errors))
    print(len(records))


main()

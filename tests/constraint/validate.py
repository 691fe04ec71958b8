"""validate.py FILE: for each [schema, document] of JSON texts in FILE, prints "ok" or the fault."""

import functools
import importlib
import json
import math
import sys
from pathlib import Path

# jsonschema silently skips a format whose optional package is missing.
REQUIRED_FORMATS = {
    "date-time",
    "duration",
    "hostname",
    "json-pointer",
    "time",
    "uri",
    "uri-reference",
}
IRI_FORMATS = {"iri", "iri-reference"}


def import_jsonschema(schemas):
    """Imports jsonschema, with checkers for the formats that the schemas' texts may use."""
    iri_formats = {f for f in IRI_FORMATS if any(f'"{f}"' in text for text in schemas)}
    if not iri_formats:
        # This package serves only the IRI formats, and importing it takes two seconds.
        sys.modules["rfc3987_syntax"] = None
    jsonschema = importlib.import_module("jsonschema")
    checked = jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    if missing := (REQUIRED_FORMATS | iri_formats) - set(checked):
        sys.exit(
            f"jsonschema cannot check {sorted(missing)}; install its format extras"
        )
    return jsonschema


@functools.cache
def validator_for(jsonschema, schema_text):
    schema = json.loads(schema_text)
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    return jsonschema.validators.validator_for(schema)(schema, format_checker=checker)


def finite(numeral):
    if not math.isfinite(float(numeral)):
        raise ValueError(f"{numeral} is not finite")
    return float(numeral)


def without_repeats(members):
    if len(dict(members)) < len(members):
        raise ValueError("a key comes twice")
    return dict(members)


def verdict(jsonschema, schema_text, text):
    validator = validator_for(jsonschema, schema_text)
    try:
        document = json.loads(
            text,
            parse_float=finite,
            parse_constant=finite,
            object_pairs_hook=without_repeats,
        )
        # Encoding fails on half a surrogate pair.
        json.dumps(document, ensure_ascii=False).encode()
        validator.validate(document)
    except (ValueError, jsonschema.ValidationError) as error:
        return ascii(str(error).splitlines()[0])
    return "ok"


def main():
    pairs = json.loads(Path(sys.argv[1]).read_bytes())
    jsonschema = import_jsonschema({schema_text for schema_text, _ in pairs})
    for schema_text, text in pairs:
        print(verdict(jsonschema, schema_text, text))


if __name__ == "__main__":
    main()

"""validate.py FILE: for each [schema, document] of JSON texts in FILE, prints "ok" or the fault."""

import json
import math
import sys
from pathlib import Path

import jsonschema

# jsonschema passes over a format whose optional package is missing.
FORMATS = {
    "date-time",
    "duration",
    "hostname",
    "json-pointer",
    "time",
    "uri",
    "uri-reference",
}
CHECKER = jsonschema.Draft202012Validator.FORMAT_CHECKER


def finite(numeral):
    if not math.isfinite(float(numeral)):
        raise ValueError(f"{numeral} is not finite")
    return float(numeral)


def without_repeats(members):
    if len(dict(members)) < len(members):
        raise ValueError("a key comes twice")
    return dict(members)


def verdict(schema, text):
    try:
        document = json.loads(
            text,
            parse_float=finite,
            parse_constant=finite,
            object_pairs_hook=without_repeats,
        )
        json.dumps(
            document, ensure_ascii=False
        ).encode()  # Fails on half a surrogate pair.
        validator = jsonschema.validators.validator_for(schema)
        validator(schema, format_checker=CHECKER).validate(document)
    except (ValueError, jsonschema.ValidationError) as error:
        return ascii(str(error).splitlines()[0])
    return "ok"


def main():
    if missing := FORMATS - set(CHECKER.checkers):
        sys.exit(
            f"jsonschema cannot check {sorted(missing)}; install its format extras"
        )
    for schema, text in json.loads(Path(sys.argv[1]).read_bytes()):
        print(verdict(json.loads(schema), text))


if __name__ == "__main__":
    main()

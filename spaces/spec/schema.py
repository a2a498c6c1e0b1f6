"""Builds the spec's JSON Schema, for editors. Run as a module, it prints it."""

import json
from typing import Any

from taskpick.spaces.spec.model import Spec


def spec_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Spec.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(spec_schema(), indent=2))

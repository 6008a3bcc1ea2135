"""Example requests for the OpenAPI schema, for the operations whose models bring none."""

from typing import Any

from fastapi import FastAPI

_SLIDE, _OTHER_SLIDE = "3f2c9d0e8b7a4c1d9e6f5a4b3c2d1e0f", "8a1b7c6d5e4f40319f2e3d4c5b6a7980"
_REGION = {"x": 12000, "y": 8400, "width": 900, "height": 900}

EXAMPLES: dict[str, dict[str, Any]] = {
    "create_key": {"name": "laboratory system", "role": "integration"},
    "delete_patient": {"patient": "004217", "issuer": "NORTH"},
    "edit_slide": {"diagnosis": "Oncocytoma", "stain": "H&E"},
    "explain_hit": {"slide_id": _SLIDE, "hit_id": _OTHER_SLIDE},
    "export_regions": {"regions": {"Query": [_REGION]}},
    "mark_region": _REGION,
    "scan_folder": {"path": "2026"},
    "search_batch": {"queries": [{"slide_id": _SLIDE, "k": 5}, {"slide_id": _OTHER_SLIDE, "k": 5}]},
    "set_key_expiry": {"expires_at": "2030-01-01T00:00:00Z"},
    "set_recipe": {"recipe": "midnight"},
    "start_evaluation": {"method": "multi", "exclude": "patient"},
    "start_session": {"key": "an API key"},
}
"""By operation id."""


def add_examples(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        for operation in (each for methods in schema["paths"].values() for each in methods.values()):
            if example := EXAMPLES.get(operation["operationId"]):
                operation["requestBody"]["content"]["application/json"].setdefault("example", example)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]

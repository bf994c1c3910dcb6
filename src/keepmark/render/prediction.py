"""What `check --as-linker` adds to the findings."""

from collections.abc import Iterator
from typing import Any

from keepmark.gate.prediction import Prediction
from keepmark.render.documents import definition_json
from keepmark.render.terminal import printable, styled


def prediction_lines(prediction: Prediction) -> Iterator[str]:
    linker, recorded = prediction.linker.title, prediction.recorded_linker.title
    yield styled(f"This is a prediction for {linker}, from a link by {recorded}.", "bold")
    for verb, marks in (("lose", prediction.would_lose), ("keep", prediction.would_keep)):
        if marks:
            yield f"Unlike {recorded}, it would {verb}: {printable(', '.join(mark.name for mark in marks))}"
    if not (prediction.would_lose or prediction.would_keep):
        yield "No mark would change its fate."
    yield from prediction.caveats


def prediction_json(prediction: Prediction) -> dict[str, Any]:
    return {
        "linker": prediction.linker.title,
        "recorded_linker": prediction.recorded_linker.title,
        "would_lose": list(map(definition_json, prediction.would_lose)),
        "would_keep": list(map(definition_json, prediction.would_keep)),
        "caveats": prediction.caveats,
    }

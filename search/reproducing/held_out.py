"""The sentences that a made source must not learn from."""

from pathlib import Path

from taskpick.search.reproducing.design import Design
from taskpick.spaces.audit.leaks import row_key
from taskpick.spaces.papers.paper import PAPERS, load_paper
from taskpick.spaces.prepare import prepare
from taskpick.spaces.spec.load import load_spec


def held_out_sentences(spec: str, data: Path) -> set[bytes]:
    """The key of each sentence of the target outside its training rows.

    `spec` is a spec's file, or the name of a paper whose files are in `data`.
    """
    is_paper = spec in PAPERS and not Path(spec).is_file()
    loaded = load_spec(Design(load_paper(spec), False, data, data).keys if is_paper else spec)
    # The sources are not read, since the one that is being made may be among them.
    prepared = prepare(loaded.model_copy(update={"sources": {}}))
    parts = filter(None, [prepared.search.validation, prepared.test, *prepared.held_out.values()])
    return {key for part in parts for texts in part.texts for key in row_key(part.kind, texts)}

"""However a log is cut into chunks, its text is the same."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from remora.api import LogChunk
from remora_plugins.logs.text import TextPieces

fragments = st.one_of(
    st.binary(max_size=4),
    st.text(max_size=3).map(str.encode),
    st.tuples(st.sampled_from(["a", "é", "€", "😀"]), st.integers(8000, 33_000)).map(
        lambda run: (run[0] * run[1]).encode()
    ),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(fragments, max_size=8), st.lists(st.floats(0, 1), max_size=8))
def test_pieces_are_small_whole_and_equal_to_decoding_at_once(parts, cuts):
    log = b"".join(parts)
    edges = [0, *sorted(int(cut * len(log)) for cut in cuts), len(log)]
    text = TextPieces()

    pieces = [p for a, b in itertools.pairwise(edges) for p in text.feed(LogChunk(a, log[a:b]))]
    pieces += text.finish()

    assert "".join(piece.decode() for piece in pieces) == log.decode(errors="replace")
    assert all(0 < len(piece) <= 32_768 for piece in pieces)

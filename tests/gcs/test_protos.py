"""An install has no compiler, so what is committed must be what the `.proto` files say."""

import pytest

from support.protos import SOURCES, compile_proto


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_a_descriptor_set_is_as_its_source_says(source, tmp_path):
    compile_proto(source, tmp_path / "fresh")

    fresh = (tmp_path / "fresh").read_bytes()
    assert source.with_suffix(".binpb").read_bytes() == fresh, "run `make protos`"

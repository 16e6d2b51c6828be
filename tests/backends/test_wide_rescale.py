"""A Rescale for loaded weights, whose reload margin would exceed 64 bits."""

from benchmarks.designs import generate_random_design, write_design


def test_reloadable_rescale_is_limited_to_63_bits(tmp_path):
    instances = write_design(generate_random_design(1134)[0], tmp_path).netlist.instances
    assert max(x.parameters["SUM_WIDTH"] for x in instances if x.module == "hapqc_rescale") == 63

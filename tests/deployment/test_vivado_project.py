"""tclsh is a stub for Vivado, so these tests cover the files' consistency but not Vivado's behaviour."""

import json
from collections import Counter
from xml.etree import ElementTree

import pytest

import hapqc
from hapqc.support.errors import ToolError
from hapqc.support.tools import run_tool
from tests.deployment.support import compile_branching_model

SPIRIT = {"": "http://www.spiritconsortium.org/XMLSchema/SPIRIT/1685-2009"}
VIVADO_STUB = r"""
lassign $argv script slack
proc record {args} { puts [join $args |]; lindex $args end }
foreach name {
    create_project update_ip_catalog create_bd_design create_bd_cell apply_bd_automation set_property
    connect_bd_intf_net connect_bd_net assign_bd_address validate_bd_design save_bd_design
    add_files launch_runs
} { interp alias {} $name {} record $name }
foreach name {
    get_bd_pins get_bd_intf_pins get_board_parts get_files get_runs make_wrapper
    current_project current_fileset
} { proc $name {args} { lindex $args end } }
proc get_ipdefs {args} { list [lindex [lindex $args end] end] }
proc get_property {name run} {
    dict get [list PROGRESS 100% STATS.WNS $::slack STATS.WHS 0.1 DIRECTORY $::project] $name
}
proc wait_on_run {run} {
    file mkdir [set handoff $::project/system.gen/sources_1/bd/system/hw_handoff]
    foreach path [list $handoff/system.hwh $::project/system_wrapper.bit] { close [open $path w] }
}
source $script
"""


@pytest.fixture(scope="module", params=[("kv260", "xck26"), ("pynq-z2", "xc7z020")], ids=lambda pair: pair[0])
def deployed(request, tmp_path_factory):
    board, device = request.param
    root = tmp_path_factory.mktemp("vivado")
    result = hapqc.deploy(compile_branching_model(root / "out", device=device), board, root / "a b [c] $d {e")
    assert result.bitstream is None and "never been run in Vivado" in result.notes[-1]
    return result.directory


def read_component(directory):
    return ElementTree.parse(directory / "ip/component.xml").getroot()


def run_block_design(directory, tmp_path, slack):
    (tmp_path / "vivado.tcl").write_text(VIVADO_STUB)
    output = run_tool("tclsh", [tmp_path / "vivado.tcl", directory / "block_design.tcl", slack])
    return [line.split("|") for line in output.splitlines()]


def test_component_describes_ports_and_files_of_verilog(deployed):
    component = read_component(deployed)
    module = component.findtext("name", namespaces=SPIRIT)
    script = f"read_verilog -lib {module}.v; write_json ../../ports.json"
    run_tool("yosys", ["-q", "-p", script], deployed / "ip/src")
    expected = json.loads((deployed / "ports.json").read_text())["modules"][module]["ports"]
    assert {
        port.findtext("name", namespaces=SPIRIT): (
            port.findtext("wire/direction", namespaces=SPIRIT) + "put",
            int(port.findtext("wire/vector/left", 0, SPIRIT)) + 1,
        )
        for port in component.iterfind("model/ports/port", SPIRIT)
    } == {name: (port["direction"], len(port["bits"])) for name, port in expected.items()}
    assert sorted(name.text for name in component.iterfind(".//physicalPort/name", SPIRIT)) == sorted(
        expected
    )
    files = {name.text for name in component.iterfind(".//file/name", SPIRIT)}
    assert files == {f"src/{path.name}" for path in (deployed / "ip/src").iterdir()}


def test_block_design_connects_every_interface_once_and_fails_on_negative_slack(deployed, tmp_path):
    with pytest.raises(ToolError, match="tclsh failed"):
        run_block_design(deployed, tmp_path, "-0.01")
    assert not (deployed / "system.bit").exists()
    (deployed / "vivado").rename(tmp_path / "failed")

    calls = run_block_design(deployed, tmp_path, "0.01")
    assert (deployed / "system.bit").exists() and (deployed / "system.hwh").exists()
    sinks = [call[2] for call in calls if call[0] == "connect_bd_net"]
    pins = Counter([*sinks, *(pin for call in calls if call[0] == "connect_bd_intf_net" for pin in call[1:])])
    assert set(pins.values()) == {1}
    cells = {call[-1] for call in calls if call[0] == "create_bd_cell"}
    assert {pin.split("/")[0] for pin in pins} == cells
    interfaces = read_component(deployed).iterfind("busInterfaces/busInterface/name", SPIRIT)
    assert {pin for pin in pins if pin.startswith("accelerator/")} == {
        f"accelerator/{n.text}" for n in interfaces
    }
    streams = json.loads((deployed / "report.json").read_text())["streams"]
    assert {f"dma_{stream['prefix']}" for stream in streams} <= cells

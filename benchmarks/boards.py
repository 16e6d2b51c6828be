"""Routes the example detector, from EVT2 words to boxes, on ECP5 boards, and simulates each system.

python -m benchmarks.boards [BOARD...]
"""

import sys

import hapqc
from benchmarks.measure import WORK_DIRECTORY, print_header, print_row
from hapqc.events.synthetic import write_scene_recording


def main() -> None:
    directory, recording = WORK_DIRECTORY / "boards", WORK_DIRECTORY / "scenes.raw"
    hapqc.compile(
        "examples/detector.onnx",
        directory,
        target=hapqc.Target(device="lfe5u-85f", clock=75),
        event_input="evt2",
        box_output=True,
        window_us=10_000,
        recording=hapqc.RecordingOptions(sensor="128x128"),
    )
    write_scene_recording(recording, 4, seed=3)
    print_header("board", "Fmax (MHz)", "seed", "logic cells", "flip-flops", "DP16KD", "simulated mismatches")
    for board in sys.argv[1:] or ("ulx3s-85f", "ecpix5-85f"):
        routed = hapqc.deploy(directory, board)
        simulated = hapqc.deploy(directory, board, simulate=True, input=recording)
        used = routed.resources
        fmax = f"{routed.fmax_mhz:.1f}" if routed.timing_met else routed.checks[0].message
        print_row(
            board, fmax, routed.seed, used["lut_sites"], used["ff"], 2 * used["bram36"], simulated.mismatches
        )


if __name__ == "__main__":
    main()

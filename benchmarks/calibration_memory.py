"""The peak resident memory of `compile --calib` per input element, on three samples of a 1280x720 sensor.

    HAPQC_TEST_DATA=DIRECTORY python -m benchmarks.calibration_memory

From ONNX, the figure includes the import's check against onnxruntime.
"""

from benchmarks.commands import WORK_DIRECTORY, run_python

WRITE_INPUTS = """
import shutil, hapqc, numpy as np
from benchmarks.suite import load_traffic_layer
workload = load_traffic_layer()
np.save("traffic.npy", workload.calibration.astype(np.uint8))
hapqc.apply_passes(shutil.copy(workload.model, "traffic.onnx"), [], "traffic.ir")
print(workload.calibration.size)
"""


def main() -> None:
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    element_count = int(run_python("-c", WRITE_INPUTS).output)
    for model in ("traffic.onnx", "traffic.ir"):
        result = run_python("-m", "hapqc", "compile", model, "--calib", "traffic.npy", "-o", "out")
        bytes_per_element = (result.megabytes << 20) / element_count
        print(f"{model}: {result.seconds:.1f} s, {result.megabytes} MiB, {bytes_per_element:.0f} bytes each")


if __name__ == "__main__":
    main()

"""Writes synthetic scenes as the EVT 2.0 file of a 128x128 sensor, for examples and tests."""

from pathlib import Path

import numpy as np

from hapqc.events.recording import pack_events
from hapqc.events.scenes import Scenes, make_scenes
from hapqc.events.words import encode_evt2
from hapqc.support.files import StrPath, write_file

WINDOW_US = 10_000
SENSOR_ZOOM = 2  # sensor pixels per scene pixel, on each axis
_HEADER = b"% evt 2.0\n% format EVT2;height=128;width=128\n% comment synthetic scenes from hapqc\n% end\n"


def write_scene_recording(path: StrPath, scene_count: int, seed: int, start_us: int = 1_000_000) -> Scenes:
    """Write `make_scenes(scene_count, seed)`, one after another from `start_us`, and return the scenes.

    Each event gets a random time and sensor pixel within its frame and scene pixel, so that frames of
    WINDOW_US at half the size equal the scenes' own.
    """
    scenes, rng = make_scenes(scene_count, seed), np.random.default_rng(seed)
    counts = scenes.input.swapaxes(0, 1).reshape(-1, *scenes.input.shape[2:])
    frames, p, y, x = (np.repeat(indices, counts[counts > 0]) for indices in np.nonzero(counts))
    t = start_us + frames * WINDOW_US + rng.integers(WINDOW_US, size=len(frames))
    t[0] = start_us  # frames start at the first event
    x, y = (SENSOR_ZOOM * values + rng.integers(SENSOR_ZOOM, size=len(t)) for values in (x, y))
    events = pack_events(t, x, y, p)[np.argsort(t, kind="stable")]
    write_file(Path(path), _HEADER + encode_evt2(events).tobytes())
    return scenes

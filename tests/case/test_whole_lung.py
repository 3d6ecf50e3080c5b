"""The whole-lung study, on the coarsest meshes."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from femphys import InputError
from femphys.app import examples
from femphys.fem.meshes.files import read_mesh
from femphys.fem.meshes.segmentation import Segmentation
from femphys.models import Case
from femphys.models.anatomy import thorax
from femphys.models.anatomy.tetrahedra import outer_faces, volumes

STUDIES = Path(__file__).parents[2] / "studies"
TINY = {"size": 80, "thorax_size": 40}


@pytest.fixture(scope="module")
def lung():
    return Case(STUDIES / "whole_lung" / "breath.toml", {"make.settings": TINY})


def test_the_thorax_is_one_body_with_equal_electrodes_around_the_lobes(lung):
    mesh = read_mesh(lung.tables.impedance.mesh.file)
    skin = mesh.points[outer_faces(mesh.cells)]
    normals = np.cross(skin[:, 1] - skin[:, 0], skin[:, 2] - skin[:, 0])
    ends = abs(normals[:, 2]).sum() / 4  # the area of a cross-section, if no inner face is open
    sizes = volumes(mesh.points, mesh.cells)
    assert sizes.sum() == pytest.approx(ends * np.ptp(mesh.points[:, 2]))
    image = Segmentation.read(lung.tables.impedance.segmentation)
    litres = np.bincount(image.labels.ravel())[1:] * image.spacing[0] ** 3 / 1e6
    np.testing.assert_allclose(litres, [2.134, 1.277, 1.696, 0.747, 1.714], rtol=0.02)  # as in CT
    for number in range(1, 17):
        a, b, c = mesh.points[mesh.boundaries[f"electrode_{number}"]].swapaxes(0, 1)
        assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(660, 0.01)


@pytest.mark.parametrize("settings", [{"belt": 0}, {"thorax_size": 1}])
def test_a_thorax_out_of_range_is_refused(tmp_path, settings):
    with pytest.raises(InputError, match="must be from"):
        thorax.build(tmp_path, **settings)


def test_a_stiff_lobe_shows_on_its_own_side(lung):
    healthy, left, right = lung(), lung(young_lll=14), lung(young_rll=14)
    assert (healthy["impedance"] > 0).all()  # air insulates
    for stiff, side, lobe in ((left, slice(0, 7), 1), (right, slice(8, 15), 4)):
        lost = (healthy["impedance"] - stiff["impedance"])[0].sum(axis=1)
        assert lost[side].sum() > 0.55 * lost.sum() > 0
        moved = np.linalg.norm(healthy["landmarks"] - stiff["landmarks"], axis=2).reshape(5, 6)
        assert moved.mean(axis=1).argmax() == stiff["blood_fraction"][1].argmax() == lobe
        assert stiff["tracheal_flow"].max() < healthy["tracheal_flow"].max()
        assert abs(stiff["exhaled_co2"] - healthy["exhaled_co2"]).max() > 1e-3


def test_a_tiny_study_survives_a_kill_and_finds_the_stiff_lobe(lung, tmp_path):
    examples.copy("whole_lung", tmp_path)
    file, results = tmp_path / "whole_lung.toml", tmp_path / "whole_lung-results"
    text = file.read_text()
    for old, new in {
        "[parameters]": "settings.make.settings = { size = 80, thorax_size = 40 }\n[parameters]",
        "size = 35, thorax_size = 14": "size = 60, thorax_size = 40",
        "each_parameter = true\ntolerance = 0.05": "",
        "tolerance = 0.1": "tolerance = 0.3\nworkers = 1",
        'lul = { distribution = "log_normal", median = 6, factor = 1.5 }': "lul = 5.5",
        'rul = { distribution = "log_normal", median = 6, factor = 1.5 }': "rul = 5",
        'rml = { distribution = "log_normal", median = 6, factor = 1.5 }': "rml = 6",
    }.items():
        assert text.count(old) == 1
        text = text.replace(old, new)
    file.write_text(text)
    command = [sys.executable, "-m", "femphys", "study", file]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as killed:
        while (
            killed.poll() is None and sum(f.stat().st_size for f in results.rglob("*.runs")) < 2e4
        ):
            time.sleep(0.05)  # until some six runs are stored
        killed.kill()
    assert killed.returncode == -signal.SIGKILL
    subprocess.run(command, check=True, capture_output=True)

    summary = json.loads((results / "summary.json").read_text())
    assert summary["model_runs"]["reused"] >= 2
    added = {name: gain["value"] for name, gain in summary["expected_increase"].items()}
    assert list(added) == ["impedance", "landmarks", "blood_fraction", "exhaled_co2"]
    assert added["impedance"] > 1 > 0.2 > added["exhaled_co2"]
    alone, ends = (summary["intervals_99"][f"tracheal_flow{more}"] for more in ("", "+impedance"))
    assert alone["young_lll"][1] > alone["young_rll"][0]  # flow cannot tell them apart
    # Meshes this coarse are too biased for the intervals to be held to their level.
    np.testing.assert_allclose([ends["young_lll"], ends["young_rll"]], [[6.5] * 2, [14] * 2], 0.15)
    assert {"ranking.png", "intervals.png"} <= {*summary["files"]}

"""Does the whole-lung study rank the measurements alike on meshes with twice the cells?"""

import contextlib
import tempfile
from pathlib import Path

from timing import row

import femphys as fp
from femphys.app.study import Study

STUDIES = Path(__file__).parents[1] / "studies"


def increases(model, study):
    found = fp.expected_information(model, study.prior, study.noise, tolerance=0.05, workers="auto")
    first, *candidates = found.fields
    return {name: found.increase(first, name).value for name in candidates}


def main():
    with contextlib.chdir(STUDIES), tempfile.TemporaryDirectory() as out:
        study = Study(Path("whole_lung.toml"), Path(out))
        own, finer = (increases(model, study) for model in (study.model, study.true_model))
    order, finer_order = (sorted(gains, key=gains.get, reverse=True) for gains in (own, finer))
    measured = ", ".join(f"{name} {own[name]:z.1f} and {finer[name]:z.1f}" for name in order)
    row("Whole lung, nats added on each mesh", "the same order", measured, order == finer_order)


if __name__ == "__main__":
    main()

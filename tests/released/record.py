"""Write this folder's fixtures from the batchload that is importable.

    python -m tests.released.record batches   # the seeded batches
    python -m tests.released.record COMMIT    # that commit's pickles and states

Run it only with an earlier commit first on the path, to pin new cases: a recorded value never
changes.
"""

import json
import os
import pathlib
import pickle
import sys
import tempfile
import zipfile

from tests.released import cases, objects

HERE = pathlib.Path(__file__).resolve().parent


def record_batches():
    batches = {name: cases.summary(name, make()) for name, make in cases.loaders().items()}
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in batches.items())
    (HERE / "batches.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_objects(commit):
    objects.write_files()
    summaries, states = {}, {}
    with zipfile.ZipFile(HERE / f"{commit}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (make, use) in objects.pickled(commit).items():
            made = make()
            # Relative paths, in the place of this machine's.
            if name == "ImageRecordDataset":
                made._records._file.path = "photos.rec"
            if name == "ImageTarDataset":
                made._shards._paths = ["photos.tar"]
            archive.writestr(name, data := pickle.dumps(made, protocol=4))
            summaries[name] = cases.summary(name, use(pickle.loads(data)))
        for name, make in objects.resumable().items():
            loader, resumed = make(), make()
            list(loader)
            batches = iter(loader)
            next(batches), next(batches)
            states[name] = loader.state_dict()
            resumed.load_state_dict(states[name])
            summaries[f"resumed {name}"] = cases.summary(name, resumed)
        archive.write("photos.tar")
        archive.writestr("results", pickle.dumps(objects.results(), protocol=4))
        archive.writestr("summaries.json", json.dumps(summaries))
        archive.writestr("states.json", json.dumps(states))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record_batches() if sys.argv[1] == "batches" else record_objects(sys.argv[1])

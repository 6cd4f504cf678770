"""The time that Airflow takes to parse fifty monitors, beyond its own import. Run it with no arguments."""

import os
import tempfile
import time
from pathlib import Path

MONITORS = 50
EXAMPLE = Path(__file__).parents[1] / "include" / "monitors" / "cards.yaml"


def main(folder: Path) -> None:
    os.environ["AIRFLOW_HOME"] = str(folder)
    for number in range(MONITORS):
        text = EXAMPLE.read_text().replace("name: cards", f"name: cards{number}")
        (folder / f"{number}.yaml").write_text(text)
    file = folder / "monitors.py"
    file.write_text(
        f"from reliax.orchestration.dags import build_airflow_dags\nbuild_airflow_dags({str(folder)!r})\n"
    )
    from airflow.dag_processing.dagbag import DagBag

    wall, cpu = time.perf_counter(), time.process_time()
    dags = DagBag(file).dags
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{MONITORS} monitors, {len(dags)} DAGs: {wall:.2f} s, of which {cpu:.2f} s on the CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

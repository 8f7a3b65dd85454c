"""Members that a supervisor, such as Kubernetes, starts again with the same arguments."""

from pathlib import Path

import pandas as pd

from tests.support.data import result, ring, wait_for, write
from tests.support.hosts import free_addresses
from tests.support.processes import command


def test_a_finished_party_whose_rows_have_changed_waits_for_the_update(processes):
    frames = {"north": ring((0, 2, 4)), "south": ring((1, 3))}
    write(frames)
    hub, enrolment = free_addresses(2)
    sites = ["--party=north", "--party=south"]
    command("init", "fed", f"--scheduler={hub}", f"--enrolment={enrolment}", *sites, "--budget=0")

    def start(name):
        return processes.hmr("party", f"fed/invitations/{name}.invite", f"{name}.csv", "--model=logistic", "--serve")

    scheduler, north = processes.hmr("scheduler", "fed", "--serve"), start("north")
    start("south")
    wait_for(lambda: Path("hmr-north/result.json").exists() and '"finished"' in scheduler.output())
    north.terminate()
    north.wait(60)
    write({"north": frames["north"][1:]})
    north = start("north")
    wait_for(lambda: "waits for the next run" in north.output() or north.poll() is not None)
    assert north.poll() is None, north.output()

    write({"north": pd.concat([frames["north"], added := ring((5,))])})
    scheduler.terminate()
    scheduler.wait(60)
    command("scheduler", "fed", "--update")
    wait_for(lambda: result("hmr-north")["version"] == 2)
    assert result("hmr-north")["changes"]["new_classes"] == [added["label"].iloc[0]]

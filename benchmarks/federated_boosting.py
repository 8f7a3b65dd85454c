"""Federated XGBoost on four problems, each party a process, for accuracy, time and bytes.

It needs the wheel `xgboost==3.2.0`; `xgboost-cpu` has no federated mode. Its server listens on every address, and the
bytes are read from the loopback device. So give it a network namespace of its own, on Linux:

    pip install --no-deps --target peer xgboost==3.2.0
    unshare -n sh -c 'ip link set lo up; PYTHONPATH=peer python -m benchmarks.federated_boosting'
"""

import multiprocessing
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks import harness, noisy, problems
from hmr_common.rows import Array

PROBLEMS = ("gusto", "weather", "avila-d5", "letter-d8")
_PORT = 9091
_SETTINGS = {"objective": "multi:softprob", "tree_method": "hist", "eta": 0.2, "nthread": 1}
_MOST_ROUNDS, _PATIENCE = 150, 10


def _serve(parties: int) -> None:
    import xgboost.federated

    xgboost.federated.run_federated_server(n_workers=parties, port=_PORT)


def _train(rank: int, parties: int, x: Array, y: Array, classes: int, asked: Array, seed: int) -> tuple[Array, float]:
    """A tenth of each party's rows decide when to stop. Returns the scores of `asked`, and the processor seconds."""
    import xgboost

    link = {"federated_server_address": f"127.0.0.1:{_PORT}", "federated_world_size": parties, "federated_rank": rank}
    with xgboost.collective.CommunicatorContext(dmlc_communicator="federated", **link):  # type: ignore[arg-type]
        aside = np.random.default_rng([seed, rank]).random(len(y)) < 0.1
        goal: dict[str, Any] = {"objective": "binary:logistic"} if classes == 2 else {"num_class": classes}
        model = xgboost.train(
            _SETTINGS | goal,
            xgboost.DMatrix(x[~aside], y[~aside]),
            _MOST_ROUNDS,
            evals=[(xgboost.DMatrix(x[aside], y[aside]), "aside")],
            early_stopping_rounds=_PATIENCE,
            verbose_eval=False,
        )
    scores = model.inplace_predict(asked, iteration_range=(0, model.best_iteration + 1))
    return np.c_[1 - scores, scores] if classes == 2 else scores, time.process_time()


def _wait_for_the_server() -> None:
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", _PORT)) == 0:
                return
        time.sleep(0.1)


def _bytes_sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def run(name: str, seed: int) -> harness.Result:
    """The parties are given one common coding of the categories, which they would have to agree on."""
    parties, test = problems.load(name)
    everything = pd.concat([*parties, test])
    classes, y = np.unique(everything["y"].astype(str), return_inverse=True)
    ends = np.cumsum(list(map(len, parties)))
    *xs, asked = np.split(pd.get_dummies(everything.drop(columns="y")).to_numpy(np.float32), ends)
    *ys, truth = np.split(y, ends)
    context = multiprocessing.get_context("spawn")
    (server := context.Process(target=_serve, args=(len(xs),), daemon=True)).start()
    _wait_for_the_server()
    started, before = time.monotonic(), _bytes_sent()
    with ProcessPoolExecutor(len(xs), context) as pool:
        jobs = [pool.submit(_train, n, len(xs), xs[n], ys[n], len(classes), asked, seed) for n in range(len(xs))]
        scores, seconds = zip(*(job.result() for job in jobs), strict=True)
    figures = {
        "accuracy": 100 * float((scores[0].argmax(axis=1) == truth).mean()),
        "auc": noisy.auc(pd.DataFrame(scores[0], test.index, classes), test["y"]),
        "wall seconds": time.monotonic() - started,
        "processor seconds": sum(seconds) + sum(psutil.Process(server.pid).cpu_times()[:2]),
        "megabytes": (_bytes_sent() - before) / 1e6,
    }
    server.kill()
    server.join()
    print(name, seed, figures, flush=True)
    return figures


def main() -> None:
    options = harness.arguments(__doc__, seeds=1).parse_args()
    if set(psutil.net_if_addrs()) - {"lo"}:
        raise SystemExit("run this in a network namespace of its own; see --help")
    for name in PROBLEMS:
        runs = [harness.cached(f"boosting-{name}-{seed}", partial(run, name, seed)) for seed in range(options.seeds)]
        harness.save("joint", {f"federated XGBoost, {name}": pd.DataFrame(runs).mean().round(1).to_dict()})


if __name__ == "__main__":
    main()

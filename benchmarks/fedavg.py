"""Flower's FedAvg on Fashion-MNIST with the compact network.

Flower pins an older protobuf than HMR needs, so run this in an environment of its own, with
`flwr` and `torch`. Flower's own server loop, strategy and serialisation run here. Its clients are called in
process, one after another, so it is charged nothing for transport or start-up.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg
from numpy.typing import NDArray

from benchmarks.images import WORK, fashion_split
from hmr_party.learners.architectures import compact
from hmr_party.learners.training import as_input

RATES = (0.001, 0.003, 0.01, 0.03)
TUNING_ROUNDS = 3
Data = tuple[NDArray[Any], NDArray[Any]]


def network_with(parameters: Any) -> torch.nn.Module:
    network = compact((1, 28, 28), 10)
    arrays = parameters_to_ndarrays(parameters)
    network.load_state_dict({k: torch.tensor(a) for k, a in zip(network.state_dict(), arrays, strict=True)})
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def parameters_of(network: torch.nn.Module) -> Any:
    return ndarrays_to_parameters([tensor.numpy() for tensor in network.state_dict().values()])


def accuracy(parameters: Any, data: Data) -> float:
    network = network_with(parameters).eval()
    with torch.no_grad():
        predicted = [network(as_input(batch)).argmax(1).numpy() for batch in np.array_split(data[0], 40)]
    return float((np.concatenate(predicted) == data[1]).mean())


class Client(ClientProxy):  # type: ignore[misc]
    """One epoch of SGD with momentum a round."""

    def __init__(self, name: str, data: Data, rate: float) -> None:
        super().__init__(name)
        self.data, self.rate, self.bytes = data, rate, 0

    def fit(self, ins: Any, timeout: float | None, group_id: int | None) -> Any:
        x, y = self.data
        network = network_with(ins.parameters).train()
        optimiser = torch.optim.SGD(network.parameters(), self.rate, momentum=0.9)
        for batch in torch.randperm(len(y)).split(128):
            loss = torch.nn.functional.cross_entropy(network(as_input(x[batch])), torch.tensor(y[batch]).long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        updated = parameters_of(network)
        self.bytes += sum(map(len, [*ins.parameters.tensors, *updated.tensors]))
        return FitRes(Status(Code.OK, ""), updated, len(y), {})

    def _unused(self, *arguments: Any) -> Any:
        raise NotImplementedError("FedAvg's training rounds call only fit")

    get_properties = get_parameters = evaluate = reconnect = _unused


def rounds(parties: list[Data], rate: float, seed: int) -> Iterator[tuple[Any, float, int]]:
    """After each round: the parameters, and the processor seconds and bytes so far."""
    torch.manual_seed(seed)
    manager = SimpleClientManager()
    clients = [Client(str(number), data, rate) for number, data in enumerate(parties)]
    for client in clients:
        manager.register(client)
    server = Server(client_manager=manager, strategy=FedAvg(fit_metrics_aggregation_fn=lambda _: {}))
    server.set_max_workers(1)
    server.parameters = parameters_of(compact((1, 28, 28), 10))
    seconds = 0.0
    for number in range(1, 10_000):
        started = time.process_time()
        server.parameters = server.fit_round(number, timeout=None)[0]
        seconds += time.process_time() - started
        yield server.parameters, seconds, sum(client.bytes for client in clients)


def load(path: Path) -> Data:
    with np.load(path) as arrays:
        return arrays["x"][..., None], arrays["y"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", default="3B,7")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for split in options.splits.split(","):
        paths, test_path = fashion_split(split)
        parties, test = [load(path) for path in paths], load(test_path)
        # The rate is chosen on a tenth of the pooled training rows, which no real federation could look at.
        pooled = np.concatenate([x[::10] for x, _ in parties]), np.concatenate([y[::10] for _, y in parties])
        path = WORK / f"fedavg-{split}.json"
        result = json.loads(path.read_text()) if path.exists() else {"tuning": {}, "curves": {}}
        for rate in RATES:
            if str(rate) not in result["tuning"]:
                tried = zip(range(TUNING_ROUNDS), rounds(parties, rate, 0), strict=False)
                result["tuning"][str(rate)] = max(accuracy(parameters, pooled) for _, (parameters, _, _) in tried)
                path.write_text(json.dumps(result))
        result["rate"] = max(RATES, key=lambda rate: result["tuning"][str(rate)])
        for seed in range(options.seeds):
            if len(result["curves"].get(str(seed), ())) < options.rounds:
                run = zip(range(options.rounds), rounds(parties, result["rate"], seed), strict=False)
                result["curves"][str(seed)] = [
                    {"accuracy": accuracy(parameters, test), "cpu_seconds": seconds, "bytes": sent}
                    for _, (parameters, seconds, sent) in run
                ]
                path.write_text(json.dumps(result))


if __name__ == "__main__":
    main()

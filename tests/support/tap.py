"""Makes every process of a run curious: it keeps each message that it receives, as the bytes on the wire.

With HMR_CONFESS a party also keeps its plain shares and its keys, for a test to compare with. HMR_LEAK plants a leak,
and HMR_NO_MASKS takes the masks away, as controls for the tests that look for one.
"""

import os
import pickle
import runpy
import sys
from pathlib import Path

import grpc
import grpc._channel

from hmr_common import forking, logs


def install(monkeypatch, folder):
    """From now on, a run's scheduler and parties start through this module, and each writes to a file in `folder`."""
    start = forking.start
    folder.mkdir()
    monkeypatch.setenv("HMR_TAP", str(folder))
    monkeypatch.setattr(forking, "start", lambda module, **options: start(__name__, [module], **options))


_names = []  # this process's, once it has one


def _keep(content, ending=""):
    with Path(os.environ["HMR_TAP"], _names[0] + ending).open("ab") as file:
        file.write(content)


def _confess(kind, content):
    _keep(pickle.dumps(content), f".{kind}")


def _tap(owner, function, keyword):
    original = getattr(owner, function)

    def tapped(*arguments, **options):
        parse = options[keyword]

        def keep(raw):
            _keep(raw)
            message = parse(raw)
            if "HMR_CONFESS" in os.environ and type(message).__name__ in ("MaskedShare", "Total"):
                _confess(type(message).__name__, raw)
            return message

        return original(*arguments, **options | {keyword: keep})

    setattr(owner, function, tapped)


def _confess_shares_and_keys():
    from hmr_party.masked_sums.shares import Masks

    make, hide = Masks.__init__, Masks.hide

    def making(masks, me, own_key, public_keys, attempt):
        _confess("keys", (own_key.private_bytes_raw(), dict(public_keys), attempt))
        make(masks, me, own_key, {} if "HMR_NO_MASKS" in os.environ else public_keys, attempt)

    def hiding(masks, share):
        number, content = hide(masks, share)
        _confess("shares", (share.integers(), content))
        return number, content

    Masks.__init__, Masks.hide = making, hiding


def _plant_leaks():
    from hmr_party.models import export
    from hmr_party.party import Participant

    export._holds_rows = lambda *_: False
    perform = Participant._perform

    def chatty(party, task, board):
        report = perform(party, task, board)
        if task.kind != "train":
            return report
        row = party.runner.context.local.training.rows.inputs["numbers"][0]
        return report.but(learners=(party.describe().classes[0], ",".join(map(str, row))))

    Participant._perform = chatty


def _run(module):
    start_logs = logs.log_as_json
    logs.log_as_json = lambda name: (_names.append(name), start_logs(name))
    for kind in ("unary_unary", "unary_stream"):
        _tap(grpc, f"{kind}_rpc_method_handler", "request_deserializer")
        _tap(grpc._channel.Channel, kind, "response_deserializer")
    if module == "hmr_party" and "HMR_CONFESS" in os.environ:
        _confess_shares_and_keys()
    if module == "hmr_party" and "HMR_LEAK" in os.environ:
        _plant_leaks()
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run(sys.argv.pop())

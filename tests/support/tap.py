"""Makes every HMR child process curious: it keeps each message that it receives, as the bytes on the wire.

With HMR_CONFESS a party also keeps its plain shares and its keys, for a test to compare with. HMR_LEAK plants a leak,
and HMR_NO_MASKS takes the masks away, as controls for the tests that look for one.
"""

import os
import pickle
import sys

if "HMR_TAP" in os.environ and sys.orig_argv[-1] in ("hmr_party", "hmr_server"):
    import grpc
    import grpc._channel

    from hmr_common import logs

    process, start_logs = [], logs.log_as_json
    logs.log_as_json = lambda name: (process.append(name), start_logs(name))

    def confess(kind, content):
        with open(os.path.join(os.environ["HMR_TAP"], f"{process[0]}.{kind}"), "ab") as file:  # noqa: PTH118, PTH123
            file.write(pickle.dumps(content))

    def tap(owner, function, keyword):
        original = getattr(owner, function)

        def tapped(*arguments, **options):
            parse = options[keyword]

            def keep(raw):
                with open(os.path.join(os.environ["HMR_TAP"], process[0]), "ab") as file:  # noqa: PTH118, PTH123
                    file.write(raw)
                message = parse(raw)
                if "HMR_CONFESS" in os.environ and type(message).__name__ in ("MaskedShare", "Total"):
                    confess(type(message).__name__, raw)
                return message

            return original(*arguments, **options | {keyword: keep})

        setattr(owner, function, tapped)

    for kind in ("unary_unary", "unary_stream"):
        tap(grpc, f"{kind}_rpc_method_handler", "request_deserializer")
        tap(grpc._channel.Channel, kind, "response_deserializer")

    if sys.orig_argv[-1] == "hmr_party" and "HMR_CONFESS" in os.environ:
        from hmr_party.masked_sums.shares import Masks

        make, hide = Masks.__init__, Masks.hide

        def making(masks, me, own_key, public_keys, attempt):
            confess("keys", (own_key.private_bytes_raw(), dict(public_keys), attempt))
            make(masks, me, own_key, {} if "HMR_NO_MASKS" in os.environ else public_keys, attempt)

        def hiding(masks, share):
            number, content = hide(masks, share)
            confess("shares", (share.integers(), content))
            return number, content

        Masks.__init__, Masks.hide = making, hiding

    if sys.orig_argv[-1] == "hmr_party" and os.environ.get("HMR_LEAK"):
        from hmr_party import party
        from hmr_party.models import export

        export._holds_rows = lambda *_: False
        perform = party.Participant._perform

        def chatty(self, task, board):
            report = perform(self, task, board)
            if task.kind != "train":
                return report
            row = self.mode.tasks.context.briefing.local.training.rows.inputs["numbers"][0]
            return report.but(learners=(self.describe().classes[0], ",".join(map(str, row))))

        party.Participant._perform = chatty

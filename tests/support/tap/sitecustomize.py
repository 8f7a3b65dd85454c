"""Makes every HMR child process curious: it keeps each message that it receives, as the bytes on the wire.

HMR_LEAK plants a leak, as a control for the tests that look for one.
"""

import os
import sys

if "HMR_TAP" in os.environ and sys.orig_argv[-1] in ("hmr_party", "hmr_server"):
    import grpc
    import grpc._channel

    from hmr_common import logs

    process, start_logs = [], logs.log_as_json
    logs.log_as_json = lambda name: (process.append(name), start_logs(name))

    def tap(owner, function, keyword):
        original = getattr(owner, function)

        def tapped(*arguments, **options):
            parse = options[keyword]

            def keep(raw):
                with open(os.path.join(os.environ["HMR_TAP"], process[0]), "ab") as file:  # noqa: PTH118, PTH123
                    file.write(raw)
                return parse(raw)

            return original(*arguments, **options | {keyword: keep})

        setattr(owner, function, tapped)

    for kind in ("unary_unary", "unary_stream"):
        tap(grpc, f"{kind}_rpc_method_handler", "request_deserializer")
        tap(grpc._channel.Channel, kind, "response_deserializer")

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

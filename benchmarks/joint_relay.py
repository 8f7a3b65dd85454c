"""How long the joint rounds take when every party only dials out, and is 100 ms from the scheduler and back."""

import asyncio
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks import harness, problems
from benchmarks.relay import free_addresses, peak_mb, start
from benchmarks.scale import HMR
from hmr.status import status_reader
from hmr_common.errors import HmrError
from hmr_common.net.rpc import split_address

PROBLEM = "avila-d5"  # it takes the most rounds, with shares of nearly the largest size


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while content := await reader.read(1 << 20):
            loop.call_later(delay, writer.write, content)
    loop.call_later(delay, writer.close)


def slow_line(near: str, far: str, round_trip: float) -> None:
    """Connections to `near` reach `far`, for as long as this process lives."""

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection(*split_address(far))
        except ConnectionError:
            return writer.close()
        await asyncio.gather(_pass_on(reader, far_writer, round_trip / 2), _pass_on(far_reader, writer, round_trip / 2))
        return None

    async def serve() -> None:
        await (await asyncio.start_server(connect, *split_address(near))).serve_forever()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()


def run(round_trip: float) -> harness.Result:
    parties = {f"site{number}": rows for number, rows in enumerate(problems.load(PROBLEM)[0])}
    advertised, hub, enrolment = free_addresses(3)
    slow_line(advertised, hub, round_trip)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        members = [f"--scheduler={advertised}", f"--enrolment={enrolment}", *(f"--party={name}" for name in parties)]
        subprocess.run([*HMR, "init", "fed", "--joint", *members], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        scheduler = start(stack, folder, "scheduler", "fed", f"--listen={hub}", "--serve")
        running = []
        for name, rows in parties.items():
            rows.to_csv(folder / f"{name}.csv", index=False)
            files = f"fed/invitations/{name}.invite", f"{name}.csv"
            running.append(start(stack, folder, "party", *files, "--label=y", "--allow-joint", "--threads=1"))
        seconds: dict[str, float] = defaultdict(float)
        read, last = status_reader(folder / "fed"), time.monotonic()
        while any(process.poll() is None for process in running):
            time.sleep(0.5)
            with suppress(HmrError):
                stage = read().stage
                seconds[stage] += time.monotonic() - last
            last = time.monotonic()
        if any(process.returncode for process in running):
            raise RuntimeError("a party failed")
        figures = {"seconds in the rounds": round(seconds["joint"]), "rounds": read().joint_rounds}
        busy = round(sum(psutil.Process(scheduler.pid).cpu_times()[:2]))
        return figures | {"scheduler's peak MB": peak_mb(scheduler.pid), "scheduler's processor seconds": busy}


def main() -> None:
    harness.arguments(__doc__).parse_args()
    harness.save("joint", {"relay, 100 ms": harness.cached("joint-relay-100", partial(run, 0.1))})


if __name__ == "__main__":
    main()

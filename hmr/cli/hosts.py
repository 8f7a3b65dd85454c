"""Commands for a federation whose members run on separate hosts."""

import contextlib
import functools
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hmr.cli import options
from hmr.cli.local import Again, NewRun, Statement, Update, check_statement
from hmr.cli.options import Proxy, Settings, with_groups
from hmr_common.errors import InputError
from hmr_common.locations import located, settings_file

if TYPE_CHECKING:
    from hmr.report.records import RunResult
    from hmr_server.federation import FederationSettings

FederationFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The federation's folder.")]
AnyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The scheduler's folder, or a member's.")]
Hours = Annotated[float, typer.Option(min=0, help="How long an invitation is good for.")]
Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Default: the advertised port, on every interface.")
]
Metrics = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics here.")]
Serve = Annotated[bool, typer.Option("--serve", help="Keep serving after the run has ended.")]
Certificate = Annotated[Path | None, typer.Option(metavar="PEM", help="A certificate of your own, with --key.")]
Key = Annotated[Path | None, typer.Option(metavar="PEM", help="That certificate's key.")]


def key_pair(certificate: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    if bool(certificate) != bool(key):
        raise InputError("--certificate and --key go together")
    return (certificate, key) if certificate and key else None


@contextlib.contextmanager
def as_service(name: str) -> Iterator[None]:
    from hmr_common import logs
    from hmr_common.net import rpc

    logs.log_as_json(name)
    rpc.stop_on_sigterm()
    try:
        yield
    except rpc.Stopped:
        logs.event("stopped")


def _firewall_rules(federation: "FederationSettings") -> list[tuple[str, str, str]]:
    """Each site, with the connections that it must let in and let out."""
    from hmr_common.net.relay import RELAYED

    hub = f"{federation.scheduler}, {federation.enrolment} (until enrolled)"
    direct = [site for site in federation.party if site.address != RELAYED]
    rules = [("scheduler", f"{hub}; from every party", "none")]
    for site in federation.party:
        if site.address == RELAYED:
            rules.append((site.name, "none", hub))
        else:
            peers = [other.address for other in direct if other is not site]
            rules.append((site.name, f"{site.address}; from the other parties", ", ".join([hub, *peers])))
    return rules


@with_groups(options.run)
def init(
    folder: FederationFolder,
    scheduler: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the parties reach the scheduler.")],
    party: Annotated[
        list[str],
        typer.Option(
            metavar="NAME", help="A party that only dials out, or NAME=HOST:PORT if its peers can reach it. Repeat it."
        ),
    ],
    enrolment: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: the scheduler's next port.")
    ] = None,
    hours: Hours = 168,
    trust: Annotated[
        list[Path] | None, typer.Option(metavar="PEM", help="Also trust this authority. Repeatable.")
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    scheduler_name: Annotated[
        str | None, typer.Option(help="The name in its certificate and in TLS. Default: its host name, or scheduler.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Make a federation: its settings, its certificate authority, and each party's invitation and settings file.

    Example: hmr init fed --scheduler hub.example:7400 --party north --party south
    """
    from hmr.cli import console
    from hmr_common.net.certificates import Credentials
    from hmr_common.net.relay import RELAYED
    from hmr_common.net.rpc import split_address
    from hmr_server.federation import Federation, FederationSettings, default_scheduler_name

    host, port = split_address(scheduler)
    addresses = options.pairs([each if "=" in each else f"{each}={RELAYED}" for each in party], "--party")
    sites = [{"name": name, "address": address} for name, address in addresses.items()]
    if (brought := key_pair(certificate, key)) and not trust:
        raise InputError("with --certificate, the first --trust must be the authority that issued it")
    own = Credentials.load(trust[0], *brought, uses=("server",)) if brought and trust else None
    name = scheduler_name or default_scheduler_name(host, addresses, own)
    where = {"scheduler": scheduler, "enrolment": enrolment or f"{host}:{port + 1}", "scheduler_name": name}
    described = FederationSettings.parse(settings | where | {"party": sites}, "the command line")
    federation = Federation.create(folder, described, own, trust or ())
    console.say(f"Start the scheduler with: hmr scheduler {shlex.quote(str(folder))}\n")
    console.say("Send each party its invitation, privately, and its settings file to fill in.")
    console.say("On its own host it runs: hmr party NAME.invite NAME.toml, or hmr party NAME.invite DATA")
    for site in described.party:
        console.say(f"  {federation.invite(site.name, hours)}")
        console.say(f"  {federation.write_site_settings(site.name)}")
    rules = _firewall_rules(described)
    console.say("\nFirewall rules, all TCP:")
    console.out.print(console.table(("site", "allow inbound to", "allow outbound to"), rules, left=3))
    console.say(f"\nA firewall that goes by TLS names sees {name!r} in connections to the scheduler.")


@with_groups(options.run)
def scheduler(
    folder: FederationFolder,
    listen: Listen = None,
    enrol_listen: Listen = None,
    metrics: Metrics = None,
    serve: Serve = False,
    new_run: NewRun = False,
    update: Update = False,
    again: Again = "",
    *,
    settings: Settings,
) -> None:
    """Run a federation's scheduler. The same command again resumes.

    Example: hmr scheduler fed
    """
    from hmr_common.protocol.run_settings import RunSettings
    from hmr_server import host
    from hmr_server.federation import Federation

    federation = Federation(folder)
    stored = federation.settings.run.model_dump(exclude={"budget"} if settings.get("private") else set())
    if settings.get("joint") and stored["appraise"]:  # the federation was given no budget, so no row is sent
        del stored["appraise"]
        stored.pop("budget", None)
    run = RunSettings.parse(
        stored | ({"appraise": False} if "budget" in settings else {}) | settings, "the command line"
    )
    with as_service("scheduler"):
        ended = host.serve(federation, run, listen, enrol_listen, metrics, new_run, serve, update, again)
        from hmr.cli import console, showing_status

        console.out.print(showing_status.status_table(ended.status()))


@with_groups(options.layout, options.cells, options.party)
def party(
    invitation: Annotated[Path, typer.Argument(help="The party's invitation, or its folder once it has enrolled.")],
    data: Annotated[str, typer.Argument(help="Its table, database URL, image folder or .npz, or a .toml of settings.")],
    model: Annotated[str | None, typer.Option(metavar="M", help="As for `hmr run`.")] = None,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Its private folder. Default: hmr-NAME.")] = None,
    listen: Listen = None,
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: the invitation's address.")
    ] = None,
    proxy: Proxy = None,
    allow_joint: Annotated[bool, typer.Option("--allow-joint", help="Consent to a joint model.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Refuse any run that is not private.")] = False,
    epsilon: Annotated[float | None, typer.Option(metavar="E", help="The most that a private run may spend.")] = None,
    allow_client: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Answer this client's queries.")
    ] = None,
    certificate: Certificate = None,
    key: Key = None,
    patience: Annotated[
        float | None,
        typer.Option(
            min=1,
            metavar="SECONDS",
            help="How long to wait for the others. Default: a day, or 10 after a finished run.",
        ),
    ] = None,
    metrics: Metrics = None,
    serve: Serve = False,
    check: Annotated[
        bool, typer.Option("--check", help="Test data, model, certificate and network, and list what would leave.")
    ] = False,
    statement: Statement = None,
    *,
    settings: Settings,
) -> None:
    """Run one party on its own host. The same command again resumes.

    Example: hmr party north.invite north.csv --label species --max-rows 20
    """
    from hmr_common.encoders import hub
    from hmr_common.net import rpc
    from hmr_common.net.enrolment import Enrolled, enrol, read_invitation, state_folder
    from hmr_common.net.proxy import proxy_url
    from hmr_common.net.relay import RELAYED

    check_statement(statement, check)
    invited = read_invitation(invitation)
    with as_service(invited.name), contextlib.ExitStack() as stack:
        from hmr.cli import checking, console, showing
        from hmr.local import runner
        from hmr.local.job import merge
        from hmr_common.settings import PartySettings, anchored, read_toml
        from hmr_party import host, service
        from hmr_party.preparation import Preparation

        folder, advertise = state_folder(invitation, state), advertise or invited.address
        if not advertise:
            raise InputError(f"{invitation} is a client's invitation; use it with `hmr predict --live`")
        listen = listen or ("127.0.0.1:0" if advertise == RELAYED else rpc.every_interface(advertise))
        file = settings_file(located(data))
        own = anchored(read_toml(file), file.parent) if file else {"data": data}
        stated_proxy = own.pop("proxy", None)
        through = proxy_url(proxy or stated_proxy)
        stack.enter_context(hub.through(through))
        policy = options.given(clients=options.commas(allow_client))
        policy |= options.given(private=private or None, epsilon=epsilon, joint=allow_joint or None)
        flags = merge(settings, options.given(model=model, policy=policy))
        described = PartySettings.parse(merge(flags, own) | {"name": invited.name}, data)
        warn_once = functools.cache(lambda text: console.complain("warning", text))  # the data may be read twice
        prepared = Preparation(described, warn_once)
        prepared.read_ahead()

        def enrolled() -> Enrolled:
            seconds = 5 if check else patience or service.PATIENCE
            return enrol(invitation, folder, seconds, key_pair(certificate, key), through)

        if check:
            checking.check_party(prepared, invited, enrolled, folder, listen, statement)
            return
        hosting = host.Hosting(folder, listen, advertise, patience, metrics, serve)
        result: RunResult | None = None

        def at_end() -> None:
            nonlocal result
            result = runner.write_results(folder, folder)
            showing.show_result(result, folder)

        host.serve(prepared, enrolled(), hosting, at_end)
        if result:
            showing.fail_if_lacking(result)


def status(
    folder: AnyFolder,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until the run ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --watch, a line at each change.")] = False,
    proxy: Proxy = None,
) -> None:
    """Show who is in, who is awaited, the budget and the held-back accuracy.

    Example: hmr status fed --watch
    """
    import json

    from rich.live import Live

    from hmr.cli import console, showing_status
    from hmr.status import status_reader
    from hmr_common.net.proxy import proxy_url

    read, shown = status_reader(folder, proxy_url(proxy)), None
    with contextlib.ExitStack() as stack:
        live = stack.enter_context(Live(console=console.out)) if watch and not as_json else None
        while True:
            if (now := read()) != shown and as_json:
                accuracy = showing_status.held_back_accuracy(now)
                extra = {"format": 1, "budget": now.settings.budget, "held_back_accuracy": accuracy}
                print(json.dumps(extra | now.model_dump(mode="json", exclude={"marks"})), flush=True)
            elif now != shown:
                (live.update if live else console.out.print)(showing_status.status_table(now))
            if not watch or now.finished or now.failure:
                return
            shown = now
            time.sleep(1)


def health(
    folder: AnyFolder,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: the advertised address, or the relay.")
    ] = None,
    proxy: Proxy = None,
) -> None:
    """Exit with status 0 if this folder's service answers a gRPC health check.

    Example: hmr health hmr-north --address 127.0.0.1:7410
    """
    from hmr.status import check_health
    from hmr_common.net.proxy import proxy_url

    check_health(folder, address, proxy_url(proxy))
    print("serving")


def recover(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A party's folder, the scheduler's, or a run's.")],
) -> None:
    """Go on from a restored or lost state, counting the sends that it forgot as spent. Stop its process first.

    Example: hmr recover hmr-north
    """
    from hmr import recovery
    from hmr.cli import console

    recovery.recover(folder)
    console.say(
        f"Start again with the usual command. What {folder} has forgotten will then count as spent, "
        "and `hmr audit` will show the gap."
    )

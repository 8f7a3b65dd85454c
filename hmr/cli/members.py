"""`hmr members`: who belongs to a federation."""

from typing import Annotated

import typer

from hmr.cli.help import Command, Group
from hmr.cli.hosts import FederationFolder, Hours
from hmr_common.errors import plain
from hmr_common.names import SCHEDULER

members = typer.Typer(cls=Group, no_args_is_help=True, help="Add, revoke and renew members, between runs.")


@members.command(cls=Command)
def add(
    folder: FederationFolder,
    name: str,
    address: Annotated[str | None, typer.Argument(help="HOST:PORT, for a party that its peers reach directly.")] = None,
    party: Annotated[bool, typer.Option("--party", help="A party with no address, which only dials out.")] = False,
    hours: Hours = 168,
) -> None:
    """Add a member, and write its invitation. Without --party or an address it is a client, which asks for predictions.

    Example: hmr members add fed west --party
    """
    from hmr.cli import console
    from hmr_common.net.relay import RELAYED
    from hmr_server.federation import Federation

    federation = Federation(folder)
    federation.add(name, address or (RELAYED if party else None))
    console.say_exactly(federation.invite(name, hours))
    if address or party:  # standard output holds the invitation's path alone, for scripts
        typer.echo(plain(f"Send it with {federation.write_site_settings(name)}, the site's settings."), err=True)


@members.command(cls=Command)
def revoke(folder: FederationFolder, name: str) -> None:
    """Remove a member. Its certificate is refused from now on."""
    from hmr.cli import console
    from hmr_server.federation import Federation

    Federation(folder).revoke(name)
    console.say(f"Revoked {name}. After a change of parties, start the scheduler with --update.")


@members.command(cls=Command)
def renew(folder: FederationFolder, name: str, hours: Hours = 168) -> None:
    """Write a new invitation. Enrolling with it revokes the old certificate. Also renews the scheduler's own."""
    from hmr.cli import console
    from hmr_server.federation import Federation

    federation = Federation(folder)
    settings = federation.settings
    if name in {settings.scheduler_name, SCHEDULER} - {*settings.parties, *settings.clients}:
        federation.renew_scheduler()
        console.say("Renewed the scheduler's certificate. Restart the scheduler to use it.")
    else:
        console.say_exactly(federation.invite(name, hours))


@members.command("list", cls=Command)
def list_members(folder: FederationFolder) -> None:
    """Show the members and when their certificates expire."""
    from hmr.cli import console
    from hmr_common.net import expiry
    from hmr_common.net.certificates import identify
    from hmr_server.federation import Federation

    federation, rows = Federation(folder), []
    addresses = {site.name: site.address for site in federation.settings.party}
    addresses |= dict.fromkeys(federation.relayed(), "(outbound only)")
    addresses |= dict.fromkeys(federation.settings.clients, "(client)")
    addresses[federation.settings.scheduler_name] = federation.settings.scheduler
    certificates = federation.current_certificates()
    for name, address in addresses.items():
        state = "none issued here"
        if certificate := certificates.get(name):
            state = (
                f"until {identify(certificate).expires:%Y-%m-%d}{': renew it' if expiry.is_near(certificate) else ''}"
            )
        rows.append((name, address, state))
    console.out.print(console.table(("member", "address", "certificate"), rows, left=3))

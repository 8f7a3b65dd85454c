"""A throwaway PostgreSQL server on loopback, for the tests and the benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

VARIABLE = "DB_PASSWORD"
PASSWORD = "rye:bread/@5% off"  # with all that a URL must escape


def programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")
    return Path(found).parent


@dataclass(frozen=True)
class Server:
    port: int

    def new_database(self) -> str:
        import psycopg

        name = f"records_{secrets.token_hex(4)}"
        where = f"host=127.0.0.1 port={self.port} user=reader dbname=postgres"
        with psycopg.connect(where, password=PASSWORD, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://reader:${{{VARIABLE}}}@127.0.0.1:{self.port}/{name}"


@contextmanager
def running() -> Iterator[Server]:
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="hmr-postgres-") as folder:

        def call(program: str, *arguments: str) -> None:
            command = [str(programs() / program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        call("initdb", "-U", "reader", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield Server(port)
        finally:
            call("pg_ctl", "stop", "-m", "immediate")

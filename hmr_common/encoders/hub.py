"""Files from Hugging Face: out of its client's cache if they are there, and else over the network, in bounded time."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from hmr_common.errors import HmrError, InputError, PasswordRefused
from hmr_common.extras import require

_CONNECT_SECONDS, _ANSWER_SECONDS = 10.0, 30.0


class NoSuchRevision(InputError):
    pass


@contextmanager
def through(proxy: str) -> Iterator[None]:
    """The client and its helper in Rust both take a proxy from the environment. HMR's own connections never do."""
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY") if proxy else ()
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, proxy))
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


def cached_revisions(name: str) -> list[Path]:
    """Every folder that the cache has for that name. Each is called after its commit, and may lack files."""
    require("encoders", "an encoder", "huggingface_hub")
    from huggingface_hub import constants

    return sorted(Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots").glob("*"))


def from_cache(name: str, revision: str | None, patterns: Sequence[str]) -> Path | None:
    """Only if the cache has the hub's list of files too. Another library may have fetched just some of them."""
    from huggingface_hub import errors, get_cached_repo_tree, snapshot_download

    with suppress(errors.CachedRepoTreeNotFoundError, OSError, ValueError):
        get_cached_repo_tree(name, revision=revision)
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns), local_files_only=True))
    return None


def _bound_the_wait(request: Any) -> None:
    """The client sets no limit on some of its requests."""
    stated = request.extensions.get("timeout", {})
    limits = {step: stated.get(step) or _ANSWER_SECONDS for step in ("read", "write", "pool")}
    request.extensions["timeout"] = limits | {"connect": _CONNECT_SECONDS}


@contextmanager
def _impatiently() -> Iterator[None]:
    from huggingface_hub import get_session
    from huggingface_hub.utils.tqdm import disable_progress_bars

    hooks = get_session().event_hooks["request"]
    hooks.append(_bound_the_wait)
    try:
        with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            yield
    finally:
        hooks.remove(_bound_the_wait)


def from_network(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        with _impatiently():
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except errors.RevisionNotFoundError:
        raise NoSuchRevision(f"cannot download the encoder {name}: it has no revision {revision!r}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"cannot download the encoder {name}: there is no such folder, and Hugging Face has no public model of "
            "that name. Check the spelling. For a private or gated model, run `hf auth login` first"
        ) from None
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if cause.startswith("407"):
            raise PasswordRefused(
                f"cannot download the encoder {name}: the proxy wants another user name or password"
            ) from None
        pinned = f" --revision {revision}" if revision else ""
        raise HmrError(
            f"cannot download the encoder {name} ({cause}). Check the network; a proxy goes in --proxy or HTTPS_PROXY. "
            f"Or run `hf download {name}{pinned} --local-dir FOLDER` on a machine that has a connection, copy the "
            "folder here, and pass --encoder FOLDER"
        ) from error

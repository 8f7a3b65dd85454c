"""What stands between two sites, from gRPC's words for it. Those come only as text."""

import re

_PROXY_ANSWER = re.compile(r"HTTP proxy returned response code (\d+)")
_WANTS_A_PASSWORD = ("401", "407")  # 407 is the standard's, but tinyproxy answers a wrong password with 401
_UNTRUSTED = (
    "its certificate is not from this federation's authorities. A proxy or firewall that inspects TLS does this, and "
    "must let this address pass unopened. So does another service at the address, or a federation that was made anew"
)
_TLS_CAUSES = {
    "certificate has expired": (
        "by this host's clock, its certificate has expired. Check the clock, or ask for `hmr members renew`"
    ),
    "certificate is not yet valid": "by this host's clock, its certificate is not valid yet. Check the clock",
    "CERTIFICATE_VERIFY_FAILED": _UNTRUSTED,
    "Hostname Verification Check failed": "its certificate is another member's, or was replaced. Check the address",
}


def refuses_the_password(details: str) -> bool:
    answer = _PROXY_ANSWER.search(details)
    return bool(answer and answer[1] in _WANTS_A_PASSWORD)


def explained(details: str) -> str:
    """The cause and its remedy, or else gRPC's own words."""
    if answer := _PROXY_ANSWER.search(details):
        remedy = "It must allow CONNECT to that port" if answer[1] == "403" else "It may not reach that host and port"
        return f"the proxy answered with status {answer[1]}. {remedy}"
    return next((cause for sign, cause in _TLS_CAUSES.items() if sign in details), details)

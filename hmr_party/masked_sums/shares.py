"""A party's part of a sum, as integers that wrap, and the masks that hide it.

The masks are those of Bonawitz and others (2017), without their way of doing without a party that drops out.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.rows import Array

T = TypeVar("T")
Width = Literal[2, 4, 8]  # bytes for each number


@dataclass(frozen=True)
class Share:
    """The total of all the parties' values must lie within `bound`. It is exact to `bound` over 2 ** (8 * width)."""

    values: Array
    bound: float
    width: Width = 8

    @property
    def _step(self) -> float:
        # Each party's rounding may add half a step, so the range leaves room for that.
        return self.bound / (2.0 ** min(8 * self.width - 1, 52) - limits.PARTIES)

    def integers(self) -> Array:
        return np.rint(self.values / self._step).astype(f"<i{self.width}")

    def total_of(self, content: bytes) -> Array:
        """From the sum of all the parties' integers."""
        if len(content) != self.width * self.values.size:
            raise Refused("a total is not of the size of this party's share")
        return np.asarray(np.frombuffer(content, f"<i{self.width}") * self._step)


# A computation by all the parties. It yields this party's share of each round, and is sent that round's total.
Steps = Generator[Share, Array, T]


def part_of_a_mean(mean: Array, fraction: float, bound: float, width: Width = 8) -> Share:
    """The parties' fractions add up to 1. So no total can pass the bound, and wrap around."""
    return Share(fraction * np.nan_to_num(mean).clip(-bound, bound), bound, width)


def total_in_pieces(share: Share) -> Steps[Array]:
    """The total of a share of any size, in as many rounds as the limit on a message calls for."""
    totals, size = [], (limits.MESSAGE_BYTES - limits.MB) // share.width
    for start in range(0, len(share.values), size):
        totals.append((yield replace(share, values=share.values[start : start + size])))
    return np.concatenate(totals)


class Masks:
    """One party's masks in one attempt. Each pair of parties has a key, and each round a stream of its own from it."""

    def __init__(self, me: str, own_key: X25519PrivateKey, public_keys: Mapping[str, bytes], attempt: str) -> None:
        self._pairs: list[tuple[bytes, bool]] = []  # the key, and whether this party is the one that adds the mask
        self._next_round = 0
        for name in public_keys.keys() - {me}:
            try:
                secret = own_key.exchange(X25519PublicKey.from_public_bytes(public_keys[name]))
            except ValueError:
                raise Refused(f"party {name!r} offered no valid key") from None
            key = HKDF(hashes.SHA256(), 32, salt=attempt.encode(), info=b"hmr joint masks").derive(secret)
            self._pairs.append((key, me < name))

    def hide(self, share: Share) -> tuple[int, bytes]:
        """The round's number, and the masked share. Each call takes the next round, so no mask is used twice."""
        number, masked = self._next_round, share.integers()
        self._next_round += 1
        nonce = bytes(8) + number.to_bytes(8, "little")  # ChaCha20 counts its blocks in the first half
        zeros, stream = bytes(masked.nbytes), bytearray(masked.nbytes)
        mask = np.frombuffer(stream, masked.dtype)
        for key, adds in self._pairs:
            Cipher(algorithms.ChaCha20(key, nonce), None).encryptor().update_into(zeros, stream)
            (np.add if adds else np.subtract)(masked, mask, out=masked)
        return number, masked.tobytes()

"""The child process that converts one encoder, and checks the result against the encoder's own library."""

import gc
from pathlib import Path

import numpy as np

from hmr_common.children import Ask, Tell, run_child
from hmr_common.encoders.conversion.probes import prepared, probes
from hmr_common.encoders.origins import Takes, has_safetensors
from hmr_common.encoders.recipes import GRAPH, RECIPE
from hmr_common.encoders.runners import Runner, inspect_encoder
from hmr_common.errors import HmrError, InputError
from hmr_common.storage import files

# Between vectors of length one. Arithmetic alone gives about 1e-6, and a pixel that rounds the other way more.
_MOST_DISTANCE = 0.01


def convert(published: Path, target: Path, takes: Takes, side: int) -> None:
    if has_safetensors(published):
        from hmr_common.encoders.conversion import from_safetensors

        recipe, expected = from_safetensors.convert(published, target, takes, side)
    else:
        from hmr_common.encoders.conversion import from_onnx

        recipe, expected = from_onnx.convert(published, target, takes, side)
    gc.collect()
    inspect_encoder((target / GRAPH).read_bytes())
    runner = Runner(target / GRAPH, threads=1)
    *together, alone = probes(takes)
    found = np.concatenate([runner.run(prepared(batch, recipe, target)) for batch in (together, [alone])])
    distance = np.linalg.norm(found - expected, axis=1).max()
    if not distance <= _MOST_DISTANCE:
        raise InputError(
            f"in ONNX form its vectors differ from its library's by {distance:.2g}, so it prepares or pools its "
            "input in a way that HMR does not know. Choose another encoder"
        )
    files.write(target / RECIPE, recipe.model_dump_json(indent=2).encode())


def main(ask: Ask, tell: Tell) -> None:
    order = ask()
    try:
        convert(Path(order["published"]), Path(order["target"]), order["takes"], order["side"])
    except (HmrError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].replace(order["published"], "its folder")[:300]
        raise InputError(
            f"it does not load or run ({type(error).__name__}: {cause}). "
            "Check that its files are whole, or choose another encoder"
        ) from error


if __name__ == "__main__":
    run_child(main)

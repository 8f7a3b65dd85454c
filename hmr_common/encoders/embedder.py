"""Texts and images in, vectors of length one out."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hmr_common import deadlines, limits
from hmr_common.devices import choose_device
from hmr_common.encoders import converted, origins
from hmr_common.encoders.origins import Origin, Takes
from hmr_common.encoders.recipes import GRAPH, RECIPE, TOKENIZER, ImageRecipe, TextRecipe, parse_recipe
from hmr_common.encoders.runners import Runner
from hmr_common.encoders.tokens import Tokenizer, batches
from hmr_common.encoders.vectors import VectorCache, key_of
from hmr_common.errors import HmrError, InputError, Refused
from hmr_common.rows import Array
from hmr_common.schema import EncoderSpec
from hmr_common.storage import files

_TEXTS_AT_ONCE = 1024  # that are held as tokens
_TEXTS_JUDGED = 400  # a share of this many is right to within 5 points, 19 times in 20

Progress = Callable[[int, int], None]


def describe(name_or_folder: str, takes: Takes, side: int = 0) -> EncoderSpec:
    """Download and convert an encoder if need be, and say what the parties must agree on."""
    if side and takes == "prose":
        raise InputError("an image size has no meaning for an encoder of prose; leave it out")
    if not 0 <= side <= limits.IMAGE_SIDE:
        raise InputError(f"an encoder's image size must be from 1 to {limits.IMAGE_SIDE} pixels, not {side}")
    source = origins.find(name_or_folder)
    recipe = parse_recipe(files.read(converted.convert(source, takes, side) / RECIPE), takes)
    return EncoderSpec(
        name=source.name, digest=source.digest, takes=takes, width=recipe.width, side=side, revision=source.revision
    )


class Embedder:
    """The encoder that `spec` describes. It is loaded when it is first needed.

    It comes from `source`, the name or folder that the user gave, or else from `held`, which `files` once gave,
    or else from the user's cache, or else from the hub. `progress` hears the rows done and the rows in all.
    """

    def __init__(
        self,
        spec: EncoderSpec,
        source: str | None = None,
        held: Mapping[str, bytes] | None = None,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.spec = spec
        self._given, self._threads, self._device = source, threads, device
        self._held = None if source else held

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.spec, self._given, self._held and dict(self._held), self._threads, self._device)

    def texts(
        self, texts: Sequence[str], cache: Path | None = None, progress: Progress | None = None
    ) -> tuple[Array, int]:
        """A vector for each text, and how many texts were too long to be read whole. An empty text gives zeros."""
        self._check("prose")
        with closing(VectorCache(cache)) as kept:
            result = _Result(len(texts), self.spec.width, kept, progress)
            new: list[tuple[bytes, str]] = []
            for row, text in enumerate(texts):
                content = text.strip().encode(errors="replace")  # half of a surrogate pair has no UTF-8
                if not content:
                    result.skip()
                elif result.needs(key := key_of(self.spec, content), row):
                    new.append((key, content.decode()))
            result.report()
            new.sort(key=lambda pair: len(pair[1]))
            for start in range(0, len(new), _TEXTS_AT_ONCE):
                self._embed_texts(new[start : start + _TEXTS_AT_ONCE], result)
        return result.vectors, int(result.cut.sum())

    def _embed_texts(self, texts: list[tuple[bytes, str]], result: "_Result") -> None:
        tokenizer, runner = self._tokenizer, self._runner
        tokens = []
        for _, text in texts:
            deadlines.check()
            tokens.append(tokenizer.read(text))
        for places in batches(tokens, runner.tokens_a_batch):
            batch = [tokens[place] for place in places]
            vectors = self._run(tokenizer.inputs(batch), len(batch))
            result.add([texts[place][0] for place in places], vectors, [text.cut for text in batch])

    def unreadable_share(self, texts: Sequence[str]) -> float:
        """The share of the texts that are in a script which the encoder has no words for, judged from a sample.

        Only the tokenizer is loaded, and nothing is embedded.
        """
        if not texts:
            return 0.0
        sample = np.random.default_rng(0).choice(len(texts), min(len(texts), _TEXTS_JUDGED), replace=False)
        return sum(self._tokenizer.cannot_read(texts[place]) for place in sample) / len(sample)

    def images(
        self, images: Iterable[Image.Image], count: int, cache: Path | None = None, progress: Progress | None = None
    ) -> Array:
        """A vector for each of `count` images. Only one image is held at its full size."""
        self._check("images")
        with closing(VectorCache(cache)) as kept:
            result = _Result(count, self.spec.width, kept, progress)
            batch: dict[bytes, Array] = {}
            for row, given in zip(range(count), images, strict=True):
                image = given if given.mode == "RGB" else given.convert("RGB")
                key = key_of(self.spec, f"{image.width} {image.height}\n".encode(), image.tobytes())
                if not result.needs(key, row):
                    result.report()
                    continue
                recipe, runner = self._recipe, self._runner
                assert isinstance(recipe, ImageRecipe)
                batch[key] = recipe.fitted(image)
                if len(batch) * math.prod(recipe.crop) >= runner.pixels_a_batch:
                    self._embed_images(batch, result)
                    batch = {}
            if batch:
                self._embed_images(batch, result)
        return result.vectors

    def _embed_images(self, batch: dict[bytes, Array], result: "_Result") -> None:
        recipe = self._recipe
        assert isinstance(recipe, ImageRecipe)
        vectors = self._run(recipe.inputs(list(batch.values())), len(batch))
        result.add(list(batch), vectors, [False] * len(batch))

    def files(self) -> dict[str, bytes]:
        """All that a plain runtime needs."""
        names = [GRAPH, TOKENIZER, RECIPE] if self.spec.takes == "prose" else [GRAPH, RECIPE]
        return {name: self._read(name) for name in names}

    def _check(self, takes: Takes) -> None:
        if takes != self.spec.takes:
            raise InputError(f"the encoder {self.spec.name} reads {self.spec.takes}, not {takes}")
        if self._given:
            _ = self._folder  # the wrong encoder is refused even when every vector is in the cache

    def _run(self, inputs: Mapping[str, Array], count: int) -> Array:
        deadlines.check()
        vectors = self._runner.run(inputs)
        is_matrix = isinstance(vectors, np.ndarray) and vectors.dtype == np.float32
        if not is_matrix or vectors.shape != (count, self.spec.width) or not np.isfinite(vectors).all():
            raise Refused(f"the encoder {self.spec.name} does not give {self.spec.width} finite numbers for each row")
        # Callers bound a row's influence by its length, whatever the graph did.
        if np.linalg.norm(vectors, axis=1).max() > 1.001:
            raise Refused(f"the encoder {self.spec.name} gives vectors that are longer than 1")
        return vectors

    @cached_property
    def _source(self) -> Origin:
        spec = self.spec
        if self._names_another:
            return origins.find(self._given or "").checked(spec.pinned, spec.digest)
        if not origins.is_hub_name(spec.name):
            raise InputError(f"the encoder {spec.name} came from a folder. Name a copy of it with --encoder FOLDER")
        return origins.with_digest(spec.name, spec.revision or None, spec.digest)

    @property
    def _names_another(self) -> bool:
        """The model's own name, with no revision, means the model's own revision."""
        given = self._given
        return bool(given and (given not in (self.spec.name, self.spec.pinned) or Path(given).is_dir()))

    @cached_property
    def _folder(self) -> Path:
        spec = self.spec
        folder = converted.place(spec.digest, spec.takes, spec.side)
        if folder.is_dir() and not self._names_another:
            return folder
        return converted.convert(self._source, spec.takes, spec.side)

    def _read(self, name: str) -> bytes:
        if not self._held:
            return files.read(self._folder / name)
        if name not in self._held:
            raise Refused(f"the model's copy of the encoder {self.spec.name} has no {name}")
        return self._held[name]

    @cached_property
    def _recipe(self) -> TextRecipe | ImageRecipe:
        with self._loading():
            return parse_recipe(self._read(RECIPE), self.spec.takes)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        recipe = self._recipe
        assert isinstance(recipe, TextRecipe)
        with self._loading():
            return Tokenizer(self._read(TOKENIZER), recipe)

    @cached_property
    def _runner(self) -> Runner:
        with self._loading():
            graph = self._read(GRAPH) if self._held else self._folder / GRAPH
            return Runner(graph, self._threads, choose_device(self._device))

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Gives a library's error a message with the remedy."""
        try:
            yield
        except (HmrError, MemoryError):
            raise
        except Exception as error:  # the errors of tokenizers and onnxruntime share no narrower base
            remedy = "Name a sound copy with --encoder" if self._held else f"Delete {self._folder} and try again"
            raise Refused(f"the encoder {self.spec.name} does not load ({type(error).__name__}). {remedy}") from error


class _Result:
    """The vectors of one call as they come in. Rows with the same content share one computation."""

    def __init__(self, count: int, width: int, kept: VectorCache, progress: Progress | None) -> None:
        self.vectors = np.zeros((count, width), np.float32)
        self.cut = np.zeros(count, bool)
        self._kept, self._progress = kept, progress
        self._first_row: dict[bytes, int] = {}
        self._waiting: dict[bytes, list[int]] = {}
        self._done = 0

    def skip(self) -> None:
        self._done += 1

    def needs(self, key: bytes, row: int) -> bool:
        """Fill the row if its vector is known. True if the caller must compute it."""
        first = self._first_row.setdefault(key, row)
        if key in self._waiting:
            self._waiting[key].append(row)
        elif first != row:
            self._fill([row], self.vectors[first], self.cut[first])
        elif found := self._kept.get(key):
            self._fill([row], *found)
        else:
            self._waiting[key] = [row]
            return True
        return False

    def add(self, keys: list[bytes], vectors: Array, cuts: list[bool]) -> None:
        self._kept.put(keys, vectors, cuts)
        for key, vector, cut in zip(keys, vectors, cuts, strict=True):
            self._fill(self._waiting.pop(key), vector, cut)
        self.report()

    def _fill(self, rows: list[int], vector: Array, cut: bool) -> None:
        self.vectors[rows], self.cut[rows] = vector, cut
        self._done += len(rows)

    def report(self) -> None:
        if self._progress:
            self._progress(self._done, len(self.vectors))

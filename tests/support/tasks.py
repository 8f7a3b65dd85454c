"""Getting between a party and its tasks."""

from functools import partial

from hmr_party.ordinary.method import Ordinary


def around_tasks(monkeypatch, wrapper):
    """In an ordinary run, each of a method's tasks becomes `wrapper(context, perform, task)`."""
    tasks = Ordinary.tasks

    def wrapped(method):
        return {kind: partial(wrapper, method.context, perform) for kind, perform in tasks(method).items()}

    monkeypatch.setattr(Ordinary, "tasks", wrapped)

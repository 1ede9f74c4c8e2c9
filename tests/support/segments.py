"""Segments of a population in this process, and the fix that a `mutation` finding spells out."""

import re

from freshsweep.measure.mutations.optimizer_watch import OptimizerWatch
from freshsweep.system.doubts import Doubts


def watched(segment, parents, params):
    """What `segment()` returns, and its findings."""
    doubts = Doubts()
    watch = OptimizerWatch(parents, lambda: params, doubts)
    watch.start()
    try:
        returned = segment()
    finally:
        findings = watch.stop()
    assert not doubts, doubts
    return returned, findings


class Fix:
    """Runs the code in the findings' details, word for word."""

    def __init__(self, findings=()):
        self._details = [(finding.where, finding.detail) for finding in findings]
        self._scopes = {}

    def where_built(self, optimizer):
        for name, detail in self._details:
            scope = self._scopes[name] = {"optimizer": optimizer}
            for line in re.findall(r"keep `(.*?)`", detail):
                exec(line, scope)

    def once_loaded(self, params, /, **names):
        for name, detail in self._details:
            scope = self._scopes.get(name, {}) | params | names | {"value": params[name]}
            for line in re.findall(r"`(.*?)`", re.sub(r"keep `.*?`", "", detail)):
                exec(line, scope)

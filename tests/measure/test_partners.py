from types import SimpleNamespace

from gemmeter.measure import partners
from gemmeter.measure.job import RoughTimes


class Asking(SimpleNamespace):
    __hash__ = object.__hash__

    def answer(self, value):
        self.answered = value


def test_partners_size_their_batches_alike_unless_one_would_seem_to_hang(monkeypatch):
    old, new = {"near": 1.9e-3, "far": 1e-5}, {"near": 2.1e-3, "far": 0.16, "added": 1e-3}
    sides = [Asking(question=RoughTimes(times_s)) for times_s in (old, new)]
    partners._serve(sides, job=None)
    agreed = []
    for side, own in zip(sides, (old, new), strict=True):
        monkeypatch.setattr(partners, "ask", lambda _, side=side: side.answered)
        agreed.append(partners.agree_on_rough_times(own))
    assert agreed == [old, {"near": 1.9e-3, "far": 0.01, "added": 1e-3}]

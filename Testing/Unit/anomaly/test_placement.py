"""Without a card, a stand-in that is as strict as CUDA about where each tensor lies."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from Unit.anomaly import toy

from spinscout.anomaly.protocol import Protocol
from spinscout.anomaly.region_search import search
from spinscout.anomaly.training import train_detector
from spinscout.compute import kernels
from spinscout.compute.device import CPU

CARD = torch.device("meta")


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cpu = CARD, False


class StandIn(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [one for one in tree_leaves((args, kwargs)) if type(one) in (torch.Tensor, OnCard)]
        place = CARD if any(type(one) is OnCard for one in tensors) else None
        if name in ("to", "cpu") and (name == "cpu" or isinstance(args[1], torch.device)):
            return args[0].as_subclass(OnCard if name == "to" and args[1] == CARD else torch.Tensor)
        if place and name not in ("__setitem__", "__set__", "_has_compatible_shallow_copy_type"):
            assert name not in ("numpy", "__array__"), "numpy can't read a card"
            assert all(type(one) is OnCard or not one.dim() for one in tensors), f"{name} on two devices"
        if "device" in kwargs:
            place, kwargs["device"] = kwargs["device"], CPU
        result = function(*args, **kwargs)
        return tree_map_only(torch.Tensor, lambda one: one.as_subclass(OnCard), result) if place == CARD else result


def test_the_stand_in_refuses_what_a_card_would():
    with StandIn():
        for fault in (lambda one: one + torch.ones(2), lambda one: (2 * one).numpy()):
            with pytest.raises(AssertionError):
                fault(torch.ones(2, device=CARD))


def test_training_and_both_searches_keep_each_tensor_in_its_place(monkeypatch):
    monkeypatch.setattr(kernels, "THREAD_COUNT", 1)  # the stand-in belongs to one thread
    protocol, lesion = Protocol.of(toy.exam(0)), toy.disc(0.5, 0.1, 0.35)
    stroke = toy.sample(protocol, toy.exam(10, amide_loss=0.3 * lesion))
    stroke.values[:40, :2] = np.nan
    with StandIn():
        model = train_detector(
            [toy.sample(protocol, toy.exam(seed)) for seed in range(3)], protocol, "mahalanobis", device=CARD
        )
        monkeypatch.setattr(search, "map_in_threads", lambda *_: pytest.fail("GPU tensors must stay on one thread"))
        found = model.detect(stroke, CARD)
    monkeypatch.undo()
    assert model.known_lesions and found.regions
    np.testing.assert_allclose(found.score, model.detect(stroke).score, atol=1e-3)

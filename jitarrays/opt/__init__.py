"""Gradient-based optimisers. Each is a mapping from names to the parameters that it updates."""

from jitarrays.opt.methods import SGD, Adam, AdamW, Muon, RMSProp
from jitarrays.opt.optimizer import Optimizer
from jitarrays.opt.scaler import GradScaler

__all__ = ["SGD", "Adam", "AdamW", "GradScaler", "Muon", "Optimizer", "RMSProp"]

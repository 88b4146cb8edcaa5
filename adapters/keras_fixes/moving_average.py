"""Keras overwrites weights with their average in a conditional, where replicas cannot meet."""

from __future__ import annotations

from distcheck.adapters.keras_fixes.support.conditionals import take_together
from distcheck.adapters.keras_fixes.support.fix import Fix

FIX = Fix("moving-average", clauses=("keras.moving_average",))

take_together(FIX, lambda optimizer: optimizer.use_ema and optimizer.ema_overwrite_frequency)

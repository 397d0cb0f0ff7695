"""The controllers that a leader runs."""

from makeway.controllers import placement
from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = (*placement.CONTROLLERS,)

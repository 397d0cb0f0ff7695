"""PlacementPolicy: preferred nodes first, and default topology spread."""

from makeway.controllers.runtime import Controller

CONTROLLERS: tuple[type[Controller], ...] = ()

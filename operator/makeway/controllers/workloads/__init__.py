"""makeway's Workloads: admitting them, keeping their places filled, and seeing them out."""

from makeway.controllers.runtime import Controller
from makeway.controllers.workloads.admitter import Admitter
from makeway.controllers.workloads.adopter import Adopter
from makeway.controllers.workloads.keeper import Keeper
from makeway.controllers.workloads.orphans import Orphans

CONTROLLERS: tuple[type[Controller], ...] = (Admitter, Adopter, Keeper, Orphans)

"""makeway's Workloads: admitting them, keeping their places filled, and seeing them out."""

from makeway.controllers.runtime import Controller
from makeway.controllers.workloads.admission import Admitter
from makeway.controllers.workloads.adoption import Adopter
from makeway.controllers.workloads.controller import Keeper
from makeway.controllers.workloads.orphans import Orphans

CONTROLLERS: tuple[type[Controller], ...] = (Admitter, Adopter, Keeper, Orphans)

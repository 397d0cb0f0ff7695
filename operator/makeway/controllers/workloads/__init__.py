"""makeway's Workloads: admitting them, keeping their places filled, and evicting them."""

from makeway.controllers.runtime import Controller
from makeway.controllers.workloads.admission import AdmissionController
from makeway.controllers.workloads.adoption import AdoptionController
from makeway.controllers.workloads.controller import WorkloadController
from makeway.controllers.workloads.orphans import Orphans
from makeway.controllers.workloads.provisioning import ProvisioningController

CONTROLLERS: tuple[type[Controller], ...] = (
    AdmissionController,
    AdoptionController,
    WorkloadController,
    Orphans,
    ProvisioningController,
)

"""Deployments, cut down to what says whether a second copy of a pod may run."""

from makeway.model.meta import Object, Shape

POD_TEMPLATE_HASH = "pod-template-hash"
"""The label by which a Deployment's ReplicaSets tell their pods apart."""
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
LOWEST_DELETION_COST = str(1 - 2**31)
"""Given to the replacement of a move that is undone, so that its ReplicaSet deletes that pod."""


class RollingUpdate(Shape, frozen=True):
    max_surge: int | str = "25%"


class DeploymentStrategy(Shape, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(Shape, frozen=True):
    replicas: int = 1
    min_ready_seconds: int = 0
    strategy: DeploymentStrategy = DeploymentStrategy()


class DeploymentStatus(Shape, frozen=True):
    observed_generation: int = 0


class Deployment(Object, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()
    status: DeploymentStatus = DeploymentStatus()

    @property
    def surge(self) -> int:
        """How many pods may run beyond `replicas`. A percentage is rounded up."""
        strategy = self.spec.strategy
        most = strategy.rolling_update.max_surge if strategy.type == "RollingUpdate" else 0
        if isinstance(most, int):
            return most
        percent = most.removesuffix("%")
        return -(-self.spec.replicas * int(percent) // 100) if percent.isdecimal() else 0

    @property
    def observed(self) -> bool:
        """Whether its controller has acted on the latest spec."""
        return self.status.observed_generation >= self.metadata.generation

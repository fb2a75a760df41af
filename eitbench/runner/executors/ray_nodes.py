"""The resources that the nodes of a Ray cluster currently offer."""

import math
import warnings
from dataclasses import dataclass

import ray
from cachetools import TTLCache, cachedmethod

from eitbench.runner.executors.ray_cluster import check_head_reachable, is_head_reachable
from eitbench.runner.planning.forecast import format_bytes

REFRESH_SECONDS = 1


@dataclass(frozen=True)
class Bundle:
    """Amounts of resources: those of a node, or those that a step requests from one node."""

    cores: float = 0
    gpus: float = 0
    memory: float = 0  # bytes

    def __add__(self, other: "Bundle") -> "Bundle":
        return Bundle(self.cores + other.cores, self.gpus + other.gpus, self.memory + other.memory)

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.cores:g} CPU{gpus} with {format_bytes(self.memory)} of memory"

    def can_fit(self, other: "Bundle") -> bool:
        """Return whether this bundle has at least as much of each resource as `other`."""
        return self.cores >= other.cores and self.gpus >= other.gpus and self.memory >= other.memory


class NodePool:
    """The live nodes of the cluster, without the nodes and GPUs that were found to be unusable."""

    def __init__(self) -> None:
        # Both map a node's id to the message that explains the exclusion.
        self._excluded_nodes: dict[str, str] = {}
        self._excluded_gpus: dict[str, str] = {}
        self._capacity_cache: TTLCache = TTLCache(1, ttl=REFRESH_SECONDS)
        self._autoscaler_request: list[Bundle] = []

    @cachedmethod(lambda self: self._capacity_cache)
    def list_capacities(self) -> list[Bundle]:
        """Return the resources of each usable node. Raise a UsageError if the head node is lost."""
        check_head_reachable()
        capacities = []
        for node in ray.nodes():
            resources, node_id = node["Resources"], node["NodeID"]
            if node["Alive"] and resources.get("CPU") and node_id not in self._excluded_nodes:
                gpus = 0 if node_id in self._excluded_gpus else resources.get("GPU", 0)
                capacities.append(Bundle(resources["CPU"], gpus, resources.get("memory", 0)))
        return capacities

    @property
    def total(self) -> Bundle:
        """The sum of the resources of all usable nodes."""
        return sum(self.list_capacities(), Bundle())

    def is_feasible(self, request: Bundle) -> bool:
        """Return whether some node could fit the request if it were idle."""
        return any(capacity.can_fit(request) for capacity in self.list_capacities())

    def explain_infeasible(self, request: Bundle) -> str:
        """Return a message that names the request and every exclusion."""
        exclusions = [*self._excluded_nodes.values(), *self._excluded_gpus.values()]
        return "; ".join([f"no node can offer {request}", *exclusions])

    def exclude_node(self, node_id: str, reason: str) -> None:
        """Place no further step on the node, and warn once."""
        self._exclude(self._excluded_nodes, node_id, reason, "The run continues without the node")

    def exclude_gpus(self, node_id: str, reason: str) -> None:
        """Place no further step on the node's GPUs, and warn once."""
        self._exclude(self._excluded_gpus, node_id, reason, "The run continues without that GPU")

    def build_label_selector(self, request: Bundle) -> dict[str, str] | None:
        """Return the `label_selector` that keeps a task off the nodes that cannot run it."""
        node_ids = [*self._excluded_nodes, *(self._excluded_gpus if request.gpus else ())]
        return {"ray.io/node-id": f"!in({','.join(node_ids)})"} if node_ids else None

    def request_from_autoscaler(self, requests: list[Bundle]) -> None:
        """Ask for nodes that fit the requests. Each call replaces the previous request."""
        if requests == self._autoscaler_request or not is_head_reachable():
            return
        from ray.autoscaler.sdk import request_resources  # slow to import, and rarely needed

        request_resources(bundles=[_convert_to_ray_bundle(request) for request in requests])
        self._autoscaler_request = requests

    def _exclude(self, messages: dict[str, str], node_id: str, reason: str, effect: str) -> None:
        if node_id not in messages:
            messages[node_id] = f"node {node_id[:8]} {reason}"
            self._capacity_cache.clear()
            warnings.warn(f"{messages[node_id]}. {effect}", stacklevel=1)


def _convert_to_ray_bundle(bundle: Bundle) -> dict[str, int]:
    counts = {"CPU": int(bundle.cores), "GPU": math.ceil(bundle.gpus), "memory": int(bundle.memory)}
    return {name: count for name, count in counts.items() if count}

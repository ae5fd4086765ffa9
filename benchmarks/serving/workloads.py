"""What the servers are asked to do."""

from dataclasses import dataclass

from benchmarks.serving.networks import COFFEE, DIGITS, WIDE, Network


@dataclass(frozen=True)
class Workload:
    name: str
    network: Network
    rows: int
    connections: int

    @property
    def lone(self) -> bool:
        """A lone caller is judged by latency, and a crowd by requests a second."""
        return self.connections == 1

    @property
    def title(self) -> str:
        if self.lone:
            return "lone caller"
        return f"{self.network.name}, {self.rows:,} row{'s' if self.rows > 1 else ''}"


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("coffee-1", COFFEE, rows=1, connections=64),
        Workload("digits-1", DIGITS, rows=1, connections=64),
        Workload("wide-1", WIDE, rows=1, connections=64),
        Workload("coffee-1000", COFFEE, rows=1000, connections=8),
        Workload("digits-256", DIGITS, rows=256, connections=8),
        Workload("lone", COFFEE, rows=1, connections=1),
    )
}

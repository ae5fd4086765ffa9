"""What the servers are asked to do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    model: str
    rows: int
    connections: int

    @property
    def lone(self) -> bool:
        """A lone caller is judged by latency, and a crowd by requests a second."""
        return self.connections == 1

    @property
    def title(self) -> str:
        if self.lone:
            return f"{self.model}, lone caller"
        return f"{self.model}, {self.rows:,} row{'s' if self.rows > 1 else ''}"


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("adult-1", "adult", rows=1, connections=64),
        Workload("adult-256", "adult", rows=256, connections=8),
        Workload("adult-lone", "adult", rows=1, connections=1),
        Workload("coffee-1", "coffee", rows=1, connections=64),
        Workload("digits-1", "digits", rows=1, connections=64),
        Workload("wide-1", "wide", rows=1, connections=64),
        Workload("coffee-1000", "coffee", rows=1000, connections=8),
        Workload("digits-256", "digits", rows=256, connections=8),
        Workload("lone", "coffee", rows=1, connections=1),
    )
}

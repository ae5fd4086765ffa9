"""What the gate says of a version."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    reason: str
    figures: dict[str, float] = field(default_factory=dict)


FIRST = Check("first", True, "it is the first live version")


@dataclass(frozen=True)
class Verdict:
    checks: list[Check]
    best: int | None = None  # The version with the lowest loss, where losses were compared.
    holds: str | None = None  # Why a version that passes should not replace the live one.

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reason(self) -> str:
        if self.passed and self.holds:
            return self.holds
        shown = [check for check in self.checks if not check.passed] or self.checks[:1]
        return "; ".join(check.reason for check in shown)

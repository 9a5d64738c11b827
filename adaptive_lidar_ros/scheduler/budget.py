"""The ray and time limits of one frame."""

from dataclasses import dataclass

from ..utils.exceptions import ConfigurationError


@dataclass(frozen=True)
class Budget:
    """The limits of one frame: rays, scanner time or both, split evenly over the rounds."""

    rays: int | None = None
    time_ms: float | None = None
    rounds: int = 1

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise ConfigurationError(f"rounds must be at least 1, not {self.rounds}")
        if self.rays is not None and self.rays < self.rounds:
            raise ConfigurationError(f"{self.rounds} round(s) need at least as many rays, not {self.rays}")

    def get_round_limits(self, round_index: int) -> tuple[int | None, float | None]:
        """Return one round's ray count and milliseconds. The earlier rounds take the remainder of `rays`."""
        rays = None if self.rays is None else (self.rays + self.rounds - 1 - round_index) // self.rounds
        return rays, None if self.time_ms is None else self.time_ms / self.rounds

    @property
    def limits(self) -> dict[str, float | None]:
        return {"rays": self.rays, "ms": self.time_ms, "rounds": self.rounds}

    def __str__(self) -> str:
        limits = [f"{self.rays} rays" if self.rays else "", f"{self.time_ms:g} ms" if self.time_ms else ""]
        return " in ".join(filter(None, limits)) + (f", {self.rounds} rounds" if self.rounds > 1 else "")

"""The service's settings. Each is an option of `denserve serve` and a DENSERVE_* variable."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

PREFIX = "DENSERVE_"


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    models: Path | None = Field(None, description="the model store (default ./models, or else the packaged examples)")
    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on")
    workers: int = Field(1, ge=1, description="processes that serve")
    device: Literal["auto", "cuda", "cpu"] = Field("auto", description="auto, cuda or cpu")
    allowed_hosts: Words = Field([], description="names with dots that callers may use as Host; * allows any")
    require: Words = Field([], description="the models that readiness waits for (default: all that are live at start)")
    fast_lane: bool = Field(True, description="answer plain predictions straight from the connection")
    max_body_bytes: int = Field(64 * 2**20, ge=1, description="the largest request body")
    max_rows: int = Field(100_000, ge=1, description="the most rows in one request")

    @property
    def max_body(self) -> str:
        """The body limit, for messages."""
        return f"{self.max_body_bytes:,} bytes"

"""The service's settings. Each is an option of `denserve serve` and a DENSERVE_* variable."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from denserve_serving.budget import DEFAULT_BYTES
from denserve_serving.store.files import is_url

PREFIX = "DENSERVE_"
_IMAGE_STORE = "/models"


def _split(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value


Location = Annotated[str, BeforeValidator(os.fspath)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    models: Location | None = Field(None, description="a folder or s3:// URL (default ./models, or else the examples)")
    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on")
    workers: int | None = Field(None, ge=1, description="processes that serve (default: one a CPU, at most 4)")
    device: Literal["auto", "cuda", "cpu"] = Field("auto", description="auto, cuda or cpu")
    allowed_hosts: Words = Field([], description="names with dots that callers may use as Host; * allows any")
    require: Words = Field([], description="the models that readiness waits for (default: all that are live at start)")
    fast_lane: bool = Field(True, description="answer plain predictions straight from the connection")
    max_body_bytes: int = Field(64 * 2**20, ge=1, description="the largest request body")
    max_rows: int = Field(100_000, ge=1, description="the most rows in one request")
    max_inflight_bytes: int = Field(DEFAULT_BYTES, ge=1, description="the memory that a worker holds for requests")
    max_queue_seconds: float = Field(0.5, gt=0, description="the expected wait past which a model sheds requests")
    max_connections: int = Field(10_000, ge=1, description="open connections to a worker")
    request_seconds: int = Field(60, ge=1, description="the time to send a request")
    reply_seconds: int = Field(60, ge=1, description="the time to read a reply")
    keep_alive_seconds: int = Field(75, ge=1, description="how long an idle connection stays open")
    drain_seconds: int = Field(0, ge=0, description="how long to keep accepting after SIGTERM")
    api_keys_file: Path | None = Field(None, description="a file of API keys, one a line, which may change")
    ssl_certfile: str | None = Field(None, description="the TLS certificate")
    ssl_keyfile: str | None = Field(None, description="its private key")
    ssl_ca_certs: str | None = Field(None, description="demand client certificates from these authorities")
    log_format: Literal["auto", "json", "text"] = Field("auto", description="auto is text on a terminal, and else json")
    drift: bool = Field(True, description="compare recent rows with those of training")
    prediction_log: Path | None = Field(None, description="a folder in which to log each row and its answer")
    prediction_log_bytes: int = Field(2**30, ge=10_000, description="the most that the log's own files may hold")
    accept_outcomes: bool = Field(False, description="take outcomes at POST /outcomes, into the log's folder")
    outcome_keys_file: Path | None = Field(None, description="a file of keys for /outcomes, which no API key opens")
    access_log: bool = Field(False, description="log a line for each request")

    # These have no description, and so no option. Any user can read a command line, so keys are never given there.
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    outcome_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    shared_folder: Path | None = None
    # Further paths for /predict and /health/ready.
    predict_route: str | None = None
    health_route: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _follow_the_platform(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Take what Vertex AI, SageMaker and Cloud Run set, wherever denserve's own setting is not given."""
        found = {name: os.environ.get(f"AIP_{name.upper()}") for name in ("predict_route", "health_route")}
        ports = ["AIP_HTTP_PORT", "SAGEMAKER_BIND_TO_PORT"]
        if given.get("host") in ("0.0.0.0", "::"):  # On a laptop, PORT is likely to be meant for another program.
            ports.append("PORT")
        found["port"] = next(filter(None, map(os.environ.get, ports)), None)
        settings = {name: value for name, value in found.items() if value} | given
        if given.get("models") in (None, _IMAGE_STORE) and (store := os.environ.get("AIP_STORAGE_URI")):
            settings["models"] = store
        return settings

    @field_validator("prediction_log", mode="before")
    @classmethod
    def _refuse_a_bucket(cls, folder: object) -> object:
        if is_url(folder):
            raise ValueError("the prediction log needs a folder, and cannot be in a bucket")
        return folder

    @model_validator(mode="after")
    def _check_outcomes(self) -> Self:
        if self.accept_outcomes and self.prediction_log is None:
            raise ValueError("--accept-outcomes needs --prediction-log, since outcomes are kept beside it")
        return self

    def as_variables(self) -> dict[str, str]:
        """Return the settings as variables, for workers, which are new processes. They inherit the keys."""
        variables = {}
        for name, value in self:
            if value is None or name in ("api_keys", "outcome_keys"):
                continue
            if isinstance(value, list):
                value = ",".join(value)
            variables[PREFIX + name.upper()] = str(value)
        return variables

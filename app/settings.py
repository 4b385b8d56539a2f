"""The `WARDCAST_*` variables."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.errors import Fault, InvalidInput


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WARDCAST_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=Path.cwd)
    database_url: SecretStr | None = None
    timezone: ZoneInfo | None = None
    admin_key: SecretStr | None = None
    catalogue: Path | None = None
    interfaces: Path | None = None
    dask_address: str | None = None
    max_body_mb: Annotated[int, Field(gt=0)] = 32
    max_upload_mb: Annotated[int, Field(gt=0)] = 2048
    max_requests_a_minute: Annotated[int, Field(gt=0)] = 60_000

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{quote(str(self.home.resolve() / 'wardcast.db'))}"


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = (Fault(f"WARDCAST_{str(item['loc'][0]).upper()}", item["msg"]) for item in error.errors())
        raise InvalidInput.at(*faults) from None

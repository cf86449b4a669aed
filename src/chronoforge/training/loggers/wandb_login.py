"""What `wandb login`, `wandb offline` and the environment have left for us. This asks nobody and no server."""

import configparser
import netrc
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlparse


def choose_mode() -> str:
    """Online for a user who is logged in, and has not turned W&B off."""
    asked = _setting("mode")
    if asked == "disabled":
        return asked
    return "online" if asked not in ("offline", "dryrun") and is_logged_in() else "offline"


def is_logged_in() -> bool:
    if _setting("api_key") or _setting("identity_token_file"):
        return True
    with suppress(OSError, netrc.NetrcParseError):
        return urlparse(server()).netloc in netrc.netrc(login_paths()["NETRC"]).hosts
    return False


def server() -> str:
    return _setting("base_url") or "https://api.wandb.ai"


def login_paths() -> dict[str, Path]:
    """Where the key and the settings are, by the variable that says so."""
    defaults = {"NETRC": "~/.netrc", "WANDB_CONFIG_DIR": "~/.config/wandb"}
    return {name: Path(os.environ.get(name) or default).expanduser() for name, default in defaults.items()}


def _setting(name: str) -> str | None:
    """The environment comes before the working directory's settings, and those before the user's."""
    settings = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        settings.read(
            folder / "settings" for folder in (login_paths()["WANDB_CONFIG_DIR"], Path("wandb"), Path(".wandb"))
        )
    return os.environ.get(f"WANDB_{name.upper()}") or settings.get("default", name, fallback=None)

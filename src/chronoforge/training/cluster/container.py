"""Running a job in an image, with all that it reads mounted where the job expects it."""

import os
from collections.abc import Iterator
from pathlib import Path

from chronoforge.config.loading import flattened
from chronoforge.config.safe_yaml import read_yaml
from chronoforge.config.schema import Config
from chronoforge.data.corpus.preparing import cache_folder
from chronoforge.errors import InputError
from chronoforge.training.cluster.job import Job
from chronoforge.training.loggers.wandb_login import login_paths

_IMAGE_FILES = (".sif", ".sqsh", ".squashfs", ".sqfs")
_READ_FROM = ("PYTHONPATH", "WANDB_IDENTITY_TOKEN_FILE", "HF_TOKEN_PATH", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


def container_words(job: Job, config: Config, config_file: str) -> list[str]:
    """What comes between srun and the program."""
    places = caches(config) | {name: path.absolute() for name, path in login_paths().items() if path.exists()}
    read = [path for path in _read_paths(config, config_file) if path.exists()]
    mounts = ",".join(f"{path}:{path}" for path in _mounts([Path.cwd(), Path(config.run.dir), *places.values(), *read]))
    image = str(image_file(job) or job.image)
    variables = ["env", *(f"{name}={path}" for name, path in places.items())]
    if job.runtime == "pyxis":  # which mounts no home unless it is asked to, and compilers keep their caches there
        flags = [f"image={image}", f"mounts={mounts}", f"workdir={Path.cwd()}", "mount-home"]
        return [*(f"--container-{flag}" for flag in flags), *variables]
    return ["apptainer", "exec", *["--nv"] * job.has_gpus, "--bind", mounts, image, *variables]


def image_file(job: Job) -> Path | None:
    """Absolute, since Pyxis looks for any other name in a registry."""
    path = Path(str(job.image)).expanduser()
    return path.absolute() if "://" not in str(job.image) and (path.suffix in _IMAGE_FILES or path.is_file()) else None


def caches(config: Config) -> dict[str, Path]:
    """By the variable that names each. They must exist when the job starts."""
    from huggingface_hub import constants

    folders = {"CHRONOFORGE_CACHE": cache_folder(config), "HF_HOME": Path(constants.HF_HOME)}
    names = ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    folders |= {name: Path(os.environ[name]) for name in names if os.environ.get(name)}
    return {name: folder.expanduser().absolute() for name, folder in folders.items()}


def _read_paths(config: Config, config_file: str) -> Iterator[Path]:
    named = [part for name in _READ_FROM for part in os.environ.get(name, "").split(os.pathsep)]
    named += [config.model.init or "", config.train.teacher or "", config.run.score_on or ""]
    settings = flattened(config.model_dump(mode="json"))
    if (tasks := Path(config.run.score_on or "").expanduser()).is_file():
        settings |= flattened(read_yaml(tasks))
    for key, value in settings.items():
        if key.endswith((".path", ".dataset_path")) or ".init_args." in key:
            named += [text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)]
    while (file := Path(config_file).expanduser()).is_file():
        named.append(config_file)
        config_file = str(read_yaml(file).get("base") or "")
    # Any text may stand among a class's arguments, and this takes none for an error.
    for path in filter(os.path.exists, map(os.path.expanduser, filter(None, named))):
        yield Path(path)
    for source in config.data.sources:
        yield from _link_targets(getattr(source, "path", None))
    for model in (config.model.init, config.train.teacher):
        yield from _link_targets(model)


def _link_targets(folder: str | None) -> Iterator[Path]:
    for path in Path(folder).expanduser().rglob("*") if folder else ():
        if path.is_symlink():
            yield path.resolve() if path.is_dir() else path.resolve().parent


def _mounts(paths: list[Path]) -> list[Path]:
    """Each path and where its links lead, less those that lie inside another."""
    absolute = [Path(os.path.normpath(path.expanduser().absolute())) for path in paths]
    wanted = dict.fromkeys(place for path in absolute for place in (path, path.resolve()) if place != Path("/"))
    mounts = [path for path in wanted if not any(parent in wanted for parent in path.parents)]
    for path in mounts:
        if {",", ":"} & set(str(path)):
            raise InputError(f"A container cannot mount {path}, which has a comma or a colon. Rename it.")
    return mounts

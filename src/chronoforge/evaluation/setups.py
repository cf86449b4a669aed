"""How each model of a backtest is run: as `predict` would run it, on actuals that all of them share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from chronoforge.checkpoint.folder import Notes
from chronoforge.config.tables import TableSpec
from chronoforge.errors import InputError, notice
from chronoforge.forecast.options import Options, split_options

# These decide what the actuals are.
_SHARED = {"id": "--id", "time": "--time", "targets": "--target", "absent": "--absent", "repeats": "--repeats"}
_SHARED |= {"resample": "--resample", "aggregate": "--aggregate"}


class Setup(NamedTuple):
    spec: TableSpec
    options: Options


def setups_of(notes: Mapping[str, Notes], given: Mapping[str, Any]) -> tuple[dict[str, Setup], Setup]:
    """Each model's setup, and the one for the scores and the baselines, which get every covariate that a model does."""
    remembered = {name: split_options(given, own)[0] for name, own in notes.items() if own.columns}
    shared = {key: value for key, value in given.items() if value is not None}
    for key, option in _SHARED.items():
        values = {name: getattr(spec, "target_names" if key == "targets" else key) for name, spec in remembered.items()}
        for name, value in (stated := [(name, value) for name, value in values.items() if value is not None]):
            if value != stated[0][1]:
                raise InputError(
                    f"{stated[0][0]} and {name} remember different values for {option}, {stated[0][1]} and {value}, so "
                    "they would not forecast the same actuals. Give that option."
                )
            shared["target" if key == "targets" else key] = value
    setups = {name: Setup(*split_options(shared, own)) for name, own in notes.items()}

    known, past, categorical = (
        sorted({name for spec, _ in setups.values() for name in getattr(spec, role)})
        for role in ("known", "past", "categorical")
    )
    covariates = {"known": [name for name in known if name not in past], "past": past, "categorical": categorical}
    used = {name: (spec.known, spec.past) for name, (spec, _) in setups.items()}
    if any(columns != next(iter(used.values())) for columns in used.values()):
        each = "; ".join(f"{name}: {', '.join(known + past) or 'none'}" for name, (known, past) in used.items())
        notice(f"each model runs with its own covariates ({each}). --known and --past give all the same ones.")
    elif used:
        covariates["known"], covariates["past"] = next(iter(used.values()))
    countries = sorted({spec.holidays for spec, _ in setups.values() if spec.holidays})
    holidays = {"holidays": countries[0]} if countries else {}
    seasons = {options.season for _, options in setups.values()} - {None}
    season = {"season": seasons.pop()} if len(seasons) == 1 else {}
    return setups, Setup(*split_options(covariates | season | holidays | shared, Notes()))

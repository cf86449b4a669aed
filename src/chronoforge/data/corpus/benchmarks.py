"""Which public sets the benchmarks test on. Matched by name, not by values."""

import re
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from chronoforge.config.schema import Config
from chronoforge.config.sources import HubSpec, LocalSpec, PackageSpec, RealSpec, Source
from chronoforge.errors import InputError

_CHRONOS, _SALESFORCE = ("chronos_datasets", "chronos_datasets_extra"), ("giftevalpretrain", "lotsa_data")
_CITY_AND_SHOPS = "loop_seattle m_dense sz_taxi hierarchical_sales restaurant hospital"

# Benchmark, repositories, and lower-case patterns of their sets.
_TEST_SETS = [
    ("fev-bench", ("fev_datasets", "boom"), "*"),
    ("fev-bench", _CHRONOS, "ercot m5 monash_fred_md monash_hospital etth ettm"),
    ("fev-bench", _SALESFORCE, f"favorita_* fred_md kdd2022 m5 gfc1[247]_load spain tourism_* {_CITY_AND_SHOPS}"),
    (
        "GIFT-Eval",
        _CHRONOS,
        "m4_* electricity_15min monash_electricity_* solar solar_1h monash_hospital monash_covid_deaths "
        "monash_saugeenday monash_temperature_rain monash_kdd_cup_2018 monash_car_parts etth ettm "
        "training_corpus_tsmixup_10m",
    ),
    (
        "GIFT-Eval",
        ("lotsa_data",),
        f"m4_* covid_deaths us_births saugeenday temperature_rain* kdd_cup_2018* car_parts* {_CITY_AND_SHOPS}",
    ),
    ("GIFT-Eval", ("gifteval", "giftevalparquet"), "*"),
    (
        "Chronos Benchmark II",
        _CHRONOS,
        "dominick ercot exchange_rate m4_quarterly m4_yearly m5 nn5 etth ettm monash_australian_electricity "
        "monash_car_parts monash_cif_2016 monash_covid_deaths monash_fred_md monash_hospital monash_nn5_weekly "
        "monash_traffic monash_weather monash_m1_* monash_m3_* monash_tourism_*",
    ),
    (
        "Chronos Benchmark II",
        _SALESFORCE,
        "australian_electricity_demand elecdemand cif_2016_* fred_md m1_* monash_m3_* m5 nn5_* tourism_* "
        "traffic_hourly traffic_weekly weather m4_quarterly m4_yearly car_parts* covid_deaths hospital",
    ),
]
# What sets one copy of a data set apart from another: a frequency, a vintage, or how its gaps are kept.
_VARIANT = (
    r"(_(\d+(t|min|[shdwmqy])|[hdwmqa]|(hour|dai|week|month|quarter|year)ly|2025|with_missing|short|medium|long))+$"
)
_OTHER_NAMES = {
    r"ett[hm12]+": "ett",
    r"(proenfo_)?(gfc\d\d)(_load)?": r"\2",
    r"kdd2022": "kdd_cup_2022",
    r"favorita_(sales|stores)": "favorita_stores",
    r"boomlet.*|ds-\d+-.*": "boom",
    r"(australian_)?tourism": "tourism",
    r"elecdemand|australian_electricity.*": "australian_electricity",
    r"(cif_2016|nn5|temperature_rain).*": r"\1",
    r"training_corpus_tsmixup_10m": "m4 electricity solar temperature_rain kdd_cup_2018",
}


def data_sets_in(label: str) -> set[str]:
    """What a source or a task holds, under names that are the same in every repository."""
    if "boom" in re.split("[/:]", label.lower()):
        return {"boom"}
    name = re.sub(r"\.(parquet|arrow|csv)$", "", re.split("[/:]", label.lower().rstrip("/"))[-1])
    name = re.sub(_VARIANT, "", name.removeprefix("monash_"))
    others = (re.sub(pattern, other, name) for pattern, other in _OTHER_NAMES.items() if re.fullmatch(pattern, name))
    return set(next(others, name).split())


def benchmarks_of(source: Source) -> list[str]:
    """The benchmarks on which a model trained on this source is no longer zero-shot."""
    if isinstance(source, PackageSpec):
        return ["Chronos Benchmark II"]
    if not isinstance(source, HubSpec | LocalSpec):
        return []
    parts = Path(
        (source.hub if isinstance(source, HubSpec) else source.path).lower(), (source.name or "").lower()
    ).parts
    found = [
        benchmark
        for benchmark, repositories, patterns in _TEST_SETS
        for repository, name in pairwise([*parts, ""])
        if repository in repositories and any(fnmatchcase(name, pattern) for pattern in patterns.split())
    ]
    return list(dict.fromkeys(found))


def refuse_leaks(config: Config) -> None:
    for index, source in enumerate(config.data.sources):
        guarded = isinstance(source, RealSpec) and not source.allow_benchmark and not config.fine_tuning
        if guarded and (benchmarks := benchmarks_of(source)):
            raise InputError(
                f"data.sources.{index}: {source.label} is test data of {' and '.join(benchmarks)}, so scores there "
                "would not be zero-shot. Remove it, or give that source `allow_benchmark: true` if this is meant."
            )

"""Which public sets the benchmarks test on. Matched by name, not by values."""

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
    ("fev-bench", ("fev_datasets",), "*"),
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
    ("GIFT-Eval", ("gifteval",), "*"),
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
        for repository, name in pairwise(parts)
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

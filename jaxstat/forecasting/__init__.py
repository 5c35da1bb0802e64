"""Fisher forecasts, injections, and checks of a model by simulation."""

from jaxstat.forecasting.calibration import Calibration, calibrate
from jaxstat.forecasting.estimators import SamplingDistribution, cramer_rao, sampling_distribution
from jaxstat.forecasting.fisher import Forecast
from jaxstat.forecasting.injection import Recovery, recover, simulate
from jaxstat.forecasting.planning import forecast

__all__ = [
    "Calibration",
    "Forecast",
    "Recovery",
    "SamplingDistribution",
    "calibrate",
    "cramer_rao",
    "forecast",
    "recover",
    "sampling_distribution",
    "simulate",
]

"""Annotations for the options of models. A scenario writes each with a unit, and the model holds it in SI units."""

from typing import Annotated

from pydantic import StrictBool

from vecsim.core.fields import MAX_DURATION, Number
from vecsim.core.units import BIT_RATE, FREQUENCY, LENGTH, POWER, POWER_RATIO, SIZE, SPEED, TASK_RATE, TIME

Time = Annotated[float, Number(TIME, minimum=0, maximum=MAX_DURATION)]
Distance = Annotated[float, Number(LENGTH, minimum=0)]
Size = Annotated[float, Number(SIZE, minimum=0)]
BitRate = Annotated[float, Number(BIT_RATE)]
TaskRate = Annotated[float, Number(TASK_RATE, minimum=0)]
Frequency = Annotated[float, Number(FREQUENCY)]
Power = Annotated[float, Number(POWER)]
Speed = Annotated[float, Number(SPEED, minimum=0)]
Ratio = Annotated[float, Number(POWER_RATIO)]  # written in dB, and held as a linear ratio
Real = Annotated[float, Number(minimum=-1e60)]
Probability = Annotated[float, Number(minimum=0, maximum=1)]
Boolean = StrictBool

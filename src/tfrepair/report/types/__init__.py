"""The JSON documents, as types. Fields are only ever added."""

from tfrepair.report.types import doctor, wheels
from tfrepair.report.types.doctor import *  # noqa: F403
from tfrepair.report.types.wheels import *  # noqa: F403

Document = wheels.Report | wheels.DiffReport | doctor.DoctorReport | doctor.SymbolReport

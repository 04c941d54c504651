"""Drives cupti_double.c."""

import ctypes

from captured import Captured


class Rig:
    def __init__(self):
        self.double = ctypes.CDLL("libcuda.so.1")

    def capture(self, *families, **profile):
        return Captured(*families or ["dispatch_events"], **{"backends": ["cuda"]} | profile)

    def variable(self, name, kind=ctypes.c_int):
        return kind.in_dll(self.double, name)

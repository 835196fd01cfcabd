"""The one exception of our own."""


class WriteError(Exception):
    """The storage or the device failed. What was committed before that stays readable."""


class DeviceError(Exception):
    """The GPU, its driver or nvCOMP failed. Users see it as the cause of a `WriteError`."""

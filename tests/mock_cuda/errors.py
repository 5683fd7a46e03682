"""What the mock driver raises."""


class Unavailable(RuntimeError):
    """This machine lacks something that the mock driver needs; the message is a reason to skip a test."""


class PtxError(Exception):
    """The PTX is invalid, or did something that a GPU would not do reliably."""

    def __init__(self, reason, code="LAUNCH_FAILED"):
        super().__init__(reason)
        self.reason = reason
        self.code = code  # the driver's name for it, less "CUDA_ERROR_"
        self.line = None

    def locate(self, line, text):
        """Name the offending PTX line in the message."""
        if self.line is None:
            self.line = line
            self.args = (f"line {line}: {self.reason}\n    {text}",)
        return self

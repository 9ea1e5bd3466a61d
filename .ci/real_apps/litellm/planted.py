"""A callback that keeps 10 KB of every completion, as a home-made audit trail might."""

from litellm.integrations.custom_logger import CustomLogger


class Audit(CustomLogger):
    def __init__(self):
        super().__init__()
        self.audit_trail = []

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        self.audit_trail.append(bytearray(10_000))


audit = Audit()

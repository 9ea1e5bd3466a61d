"""A callback that keeps 10 KB of every completion, as a home-made audit trail might."""

from litellm.integrations.custom_logger import CustomLogger

audit_trail = []


class Audit(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        audit_trail.append(bytearray(10_000))


audit = Audit()

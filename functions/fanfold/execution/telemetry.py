"""Carries OpenTelemetry across to the handler's process. Loaded only where that is in use.

A Lambda layer starts the invocation's span, and flushes, only in the function's own process.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import context
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.propagators.composite import CompositePropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# Not the configured propagator, which may read only from the environment, or be none.
_PROPAGATOR = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
_PROVIDERS = {
    "opentelemetry.trace": "get_tracer_provider",
    "opentelemetry.logs": "get_logger_provider",
    "opentelemetry._logs": "get_logger_provider",  # its name before 1.46
    "opentelemetry.metrics": "get_meter_provider",
}
_flushing: threading.Thread | None = None


def current_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers


@contextmanager
def continuing(headers: Mapping[str, str]) -> Iterator[None]:
    # It starts empty, because the fork may have copied the span of an earlier invocation.
    token = context.attach(_PROPAGATOR.extract(headers, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


def flush(seconds: float) -> None:
    """Wait at most so long, and not at all while an earlier flush is stuck.

    It runs in a thread because exporters ignore the timeout that they are given.
    """
    global _flushing
    if not (_flushing and _flushing.is_alive()):
        _flushing = threading.Thread(target=_flush_providers, daemon=True)
        _flushing.start()
        _flushing.join(seconds)


def _flush_providers() -> None:
    for module, getter in _PROVIDERS.items():
        provider = getattr(sys.modules[module], getter)() if module in sys.modules else None
        if provider and hasattr(provider, "force_flush"):  # only the SDK's have it
            provider.force_flush()

"""`ratchet-trt serve`. A request goes from `server` through `gate` and `app` to `batcher`."""

from .gate import Rules
from .server import listen, run, tls_context

__all__ = ["Rules", "listen", "run", "tls_context"]

"""Writes what SQLAlchemy commits to a Freshet outbox, in the same transaction."""

from .capture import Capture, touches
from .errors import CaptureError
from .hub import Hub, HubError
from .scope import ASGIMiddleware, RequestScope, WSGIMiddleware
from .shape import DELETED, PUBLISH, REDACT

__all__ = [
    "DELETED",
    "PUBLISH",
    "REDACT",
    "ASGIMiddleware",
    "Capture",
    "CaptureError",
    "Hub",
    "HubError",
    "RequestScope",
    "WSGIMiddleware",
    "touches",
]

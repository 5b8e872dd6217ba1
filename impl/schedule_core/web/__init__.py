"""A dashboard, Prometheus metrics and a health check, as one ASGI application."""

from .app import dashboard

__all__ = ["dashboard"]

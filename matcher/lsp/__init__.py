"""A language server for rule files."""

from matcher.lsp.server import language_server

__all__ = ["language_server"]

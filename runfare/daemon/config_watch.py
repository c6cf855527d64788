"""Noticing that the config file has been edited, and taking it only if it is valid."""

import logging

from runfare.app import App

log = logging.getLogger(__name__)


class ConfigWatch:
    """Make this before the settings are first read, so that no edit falls between the two."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._tried = self._last_seen = self._content()
        self.problem: str | None = None

    def is_edited(self) -> bool:
        """True once two looks in a row agree: half of a file that is being saved may well be a valid config."""
        content, before = self._content(), self._last_seen
        self._last_seen = content
        return content == before != self._tried

    def reload(self) -> bool:
        self._tried = self._last_seen = self._content()
        try:
            self._app.settings = self._app.load_settings()
        except Exception as error:
            self.problem = "the edited config is not valid, so the one before it is still in use"
            log.error("%s: %s", self.problem, error)
            return False
        self.problem = None
        log.info("config reloaded")
        return True

    def _content(self) -> bytes | None:
        # Once there is a file it is the one for good: deleting it must not switch to the example workloads.
        path = self._app.config_option = self._app.config_path
        try:
            return path.read_bytes() if path else None
        except OSError:
            return None

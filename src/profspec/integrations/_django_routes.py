"""The template of a Django route. Django keeps its match on a request that a middleware outside never sees."""

import re
import sys
from typing import Any

_LANGUAGE = re.compile(r"[a-z]{2,3}(-\w+)*/")


def django_template(path: str) -> str | None:
    """Only patterns are matched. `resolve` would run the program's converters again, and they may do anything."""
    if "django.core.handlers.base" not in sys.modules:
        return None
    settings = sys.modules["django.conf"].settings
    urls = getattr(settings, "ROOT_URLCONF", None) if settings.configured else None
    module = sys.modules.get(urls) if isinstance(urls, str) else urls
    template = _search(getattr(module, "urlpatterns", ()), path.removeprefix("/"))
    return None if template is None else f"/{template}"


def _search(entries: Any, path: str) -> str | None:
    for entry in entries:
        pattern = entry.pattern
        if hasattr(pattern, "prefix_default_language"):  # Its own regex depends on the active language.
            language = _LANGUAGE.match(path)
            tries = [*([("<language>/", path[language.end() :])] if language else []), ("", path)]
        elif match := pattern.regex.search(path):
            tries = [(str(pattern).removeprefix("^").removesuffix("$"), path[match.end() :])]
        else:
            continue
        for text, rest in tries:
            inner = _search(entry.url_patterns, rest) if hasattr(entry, "url_patterns") else ""
            if inner is not None:
                return text + inner
    return None

"""Read only by an older editable install, which still maps the package's name to this file."""

from pathlib import Path

__path__ = [str(Path(__file__).with_suffix(""))]
exec(Path(__path__[0], "__init__.py").read_text())

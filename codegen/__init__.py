"""The generator. docs/architecture.md follows one formula through its stages."""

from . import moved

moved.install()

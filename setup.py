"""Lets tools that look for this file build the package; pyproject.toml holds the metadata."""

from setuptools import setup

setup()

"""Labelling a whole table with few calls of a costly labeller."""

from diffident.annotating.command import Command as Command
from diffident.annotating.endpoint import Endpoint as Endpoint

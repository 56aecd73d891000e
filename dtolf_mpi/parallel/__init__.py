"""Ranks and threads: routes, reductions and agreeing on errors. Nothing here knows geometry."""

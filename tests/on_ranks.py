"""Runs a part of a test on every rank: python on_ranks.py FUNCTION ARGUMENT..."""

import sys

import rank_commands
import rank_jobs
import rank_messages
import rank_stored

FUNCTIONS = vars(rank_commands) | vars(rank_jobs) | vars(rank_messages) | vars(rank_stored)

FUNCTIONS[sys.argv[1]](*sys.argv[2:])

"""Synthetic inputs. Each point depends on the seed and its item number, and on nothing else."""

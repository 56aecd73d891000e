"""File readers and writers. `reader.py` defines the interface; `formats.py` lists the formats."""

"""Writing an input again without some of its rows. Each format's module has two ways.

`copier(readers, path)` returns a function that copies files of the format itself, with all that
they hold; or None if they differ too much to become one file. `write(draft, path, tables)` writes
any other input, from Arrow tables.
"""

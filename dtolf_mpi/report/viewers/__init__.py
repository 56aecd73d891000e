"""How each kind of data is drawn and put into words: places, tables, and unnamed vectors."""

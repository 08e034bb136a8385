"""From a table to a run folder: table -> windows -> training -> scores -> run folder."""

"""An external program: its processes, its input templates and its output files."""

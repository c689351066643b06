"""One module per fault, in a folder per subject. `table.py` lists them."""

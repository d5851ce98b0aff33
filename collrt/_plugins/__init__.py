"""Entry points that pytest and PyTorch load at every start, so they import nothing until used."""

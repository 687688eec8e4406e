"""The script that a worker's interpreter runs. It loads its own folder as a private package."""

import os
import sys

if __name__ == "__main__":
    package = sys.modules["_fogwalk"] = type(sys)("_fogwalk")
    package.__path__ = [os.path.dirname(os.path.realpath(__file__))]
    # Python puts that folder first, and a service must not find our modules there.
    sys.path[:] = [entry for entry in sys.path if entry not in ("", *package.__path__)]
    __import__("_fogwalk.main").main.main()

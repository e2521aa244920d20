"""What runs on the controller. Private to this collection."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Galaxy installs no Python package, so the collection carries its own.
SOURCE = ROOT / "src"
if str(SOURCE) not in sys.path:
    sys.path.insert(0, str(SOURCE))

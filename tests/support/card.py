"""What nvidia-smi says of the first GPU."""

import shutil
import subprocess


def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listing.stdout.startswith("GPU ")


def card_mib(field):
    query = ["nvidia-smi", "--id=0", f"--query-gpu=memory.{field}", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query, timeout=60))

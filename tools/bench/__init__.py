"""What tools/compare.py, tools/projection.py and tools/scaling are made of."""

"""What the tests that drive the whole program share."""

"""What goes beyond one fit: refits, curves, exports and calibration on mocks."""

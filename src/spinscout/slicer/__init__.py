"""What runs inside 3D Slicer. It needs only what Slicer ships: jobs run in a child process."""

"""What the host runtime needs of the operating system."""

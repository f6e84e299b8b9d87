"""What the tests share: programs, comparisons and stand-ins for devices."""

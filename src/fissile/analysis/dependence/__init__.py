"""What ties the steps of a loop to each other: items of arrays, and scalars that they pass on."""

"""The storage stand-in: a CSI driver over plain directories, and the three controllers around it."""

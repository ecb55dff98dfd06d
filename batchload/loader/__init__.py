"""The `DataLoader`, an epoch, its stats and progress, and `install`."""

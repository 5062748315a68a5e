"""Texts → packed rows → states; the store that keeps them on disk, and the dataset that feeds them to the device."""

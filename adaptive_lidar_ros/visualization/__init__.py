"""Every rendered image."""

"""Redirected random draws, for rare-event estimation."""

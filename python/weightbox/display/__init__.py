"""How objects show in notebooks and terminals. Imported only on use; not part of the interface."""

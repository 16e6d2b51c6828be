"""The LiteX system around a wrapper. Only `generator` may be imported: the rest runs in its subprocess."""

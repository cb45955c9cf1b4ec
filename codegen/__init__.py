"""The generator: ops.toml -> read -> derive -> stabilise -> lower -> render -> write."""

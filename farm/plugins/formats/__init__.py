"""The built-in package formats, each a packager and a publisher."""

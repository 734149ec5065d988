"""The contracts that plugins fulfil, and their discovery."""

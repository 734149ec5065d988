"""The passes that turn an Algorithm and a Schedule into one loop nest."""

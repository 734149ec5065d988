"""The variables that hold registries' credentials. Jobs never see them."""

from __future__ import annotations

import os
import re

_NAMES = re.compile(
    r"TWINE_(USERNAME|PASSWORD)|NPM_TOKEN|NODE_AUTH_TOKEN|MAVEN_(USERNAME|PASSWORD|GPG_PASSPHRASE)|ORAS_(USER|PASS)"
    # With these, trusted publishing gets a token.
    r"|ACTIONS_ID_TOKEN_REQUEST_(URL|TOKEN)|(NPM|PYPI|TESTPYPI|SIGSTORE)_ID_TOKEN|CIRCLE_OIDC_TOKEN(_V2)?"
    r"|BUILDKITE_AGENT_ACCESS_TOKEN"
    r"|npm_config_.*(_auth|_authToken|_password|otp)",
    re.IGNORECASE,
)


def is_credential(name: str) -> bool:
    return _NAMES.fullmatch(name) is not None


def environment_without_credentials() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not is_credential(name)}

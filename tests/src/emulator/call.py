"""Makes one call to the emulator as the account's owner, and prints the reply as JSON."""

import json
import sys
from typing import Any

import botocore.session


def client(endpoint: str, service: str) -> Any:
    session = botocore.session.get_session()
    session.set_credentials("test", "test")
    return session.create_client(service, "us-east-1", endpoint_url=endpoint)


def main() -> None:
    endpoint, service, action, parameters = sys.argv[1:]
    reply = getattr(client(endpoint, service), action)(**json.loads(parameters))
    print(json.dumps(reply, default=str))


if __name__ == "__main__":
    main()

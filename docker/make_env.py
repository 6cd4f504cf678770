"""Writes the .env file that docker-compose.yaml needs, with new passwords and keys."""

import argparse
import base64
import json
import re
import secrets
from pathlib import Path


def login(name: str) -> str:
    if not re.fullmatch(r"[\w.@-]+", name):
        raise argparse.ArgumentTypeError(f"{name!r} may hold only letters, digits and . @ _ -")
    return name


def settings(approvers: list[str]) -> dict[str, str]:
    roles = dict.fromkeys(approvers, "user") | {"admin": "admin"}
    return {
        "AIRFLOW_USERS": ",".join(f"{name}:{role}" for name, role in roles.items()),
        "AIRFLOW_PASSWORDS": json.dumps({name: secrets.token_urlsafe(18) for name in roles}),
        "AIRFLOW_DATABASE_PASSWORD": secrets.token_hex(24),
        "WAREHOUSE_PASSWORD": secrets.token_hex(24),
        "REDIS_PASSWORD": secrets.token_hex(24),
        "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        "JWT_SECRET": secrets.token_hex(64),
        "API_SECRET_KEY": secrets.token_hex(32),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("approvers", nargs="*", type=login, help="the names under `schedule.approvers`")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / ".env")
    arguments = parser.parse_args()
    try:
        # Never over an old one, whose passwords and key the databases still need.
        arguments.out.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        parser.exit(1, f"cannot create {arguments.out}: {error.strerror}\n")
    arguments.out.write_text(
        "".join(f"{name}='{value}'\n" for name, value in settings(arguments.approvers).items())
    )
    print(f"Wrote {arguments.out}. Airflow's logins are in it, under AIRFLOW_PASSWORDS.")


if __name__ == "__main__":
    main()

"""Who is asking, and what each role may do."""

import hashlib
from dataclasses import dataclass
from typing import get_args

from parfocal.db.tables import Role
from parfocal.errors import Forbidden

ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""


@dataclass(frozen=True)
class Principal:
    id: str
    name: str
    role: Role
    key_id: str | None = None

    def require(self, role: Role) -> None:
        if ROLES.index(self.role) < ROLES.index(role):
            raise Forbidden("forbidden", f"This needs the {role} role, and yours is {self.role}. Ask an administrator.")


def digest(secret: str) -> str:
    """Secrets here are 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

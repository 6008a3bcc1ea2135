"""Single sign-on."""

from parfocal.access.principals import Principal
from parfocal.errors import Unauthenticated


def token_holder(token: str) -> Principal:
    raise Unauthenticated("invalid_key", "This is not a Parfocal key. Make one with `parfocal keys create`.")

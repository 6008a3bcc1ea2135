"""The addresses of other systems, which only an administrator gives, and of the studies and series in a PACS."""

from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl


def _web_address(text: str) -> str:
    try:
        url = HttpUrl(text)
        (url.host or "").encode("idna")
    except ValueError:
        raise ValueError("give a whole address that starts with https:// or http://") from None
    if url.username or url.password:
        raise ValueError("leave the user name and password out of the address, as addresses are shown in lists")
    return str(url)


Address = Annotated[str, Field(max_length=2000), AfterValidator(_web_address)]

UID_PATTERN = r"^[0-9]+(\.[0-9]+)*$"
Uid = Annotated[str, Field(pattern=UID_PATTERN, max_length=64)]

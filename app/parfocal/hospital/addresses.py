"""The addresses of other systems, which only an administrator gives."""

from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl


def _web_address(text: str) -> str:
    url = HttpUrl(text)
    if url.username or url.password:
        raise ValueError("leave the user name and password out of the address, as addresses are shown in lists")
    return str(url)


Address = Annotated[str, Field(max_length=2000), AfterValidator(_web_address)]

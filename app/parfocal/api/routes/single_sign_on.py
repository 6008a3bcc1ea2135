"""Signing a browser in at an OpenID provider: the authorisation code flow with PKCE."""

import logging
import re
import secrets
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from parfocal.api.auditing import audited_as
from parfocal.api.auth import SINGLE_SIGN_ON_PATH, OpenArchive, browser_provider, is_https, sign_in
from parfocal.archive.handle import Archive
from parfocal.errors import Forbidden, ParfocalError

CALLBACK_PATH = "/sign-in/callback"

_ATTEMPT_COOKIE = "parfocal_attempt_"
"""Followed by the attempt's state, so that links opened in several tabs each arrive where they pointed."""
_ATTEMPT_SECONDS = 900
_PAGE_HERE = re.compile(r"/(?![/\\])[!-~]{0,2000}")

router = APIRouter(tags=["Session"])
log = logging.getLogger(__name__)


class SignInOptions(BaseModel):
    single_sign_on: str | None = Field(description="Where single sign-on starts, if it is configured.")


@router.get("/sign-in/options")
async def get_sign_in_options(request: Request) -> SignInOptions:
    return SignInOptions(single_sign_on=SINGLE_SIGN_ON_PATH if browser_provider(request) else None)


@router.get(SINGLE_SIGN_ON_PATH, include_in_schema=False)
def start_single_sign_on(archive: OpenArchive, request: Request, next: str = "/") -> Response:
    page = _page_here(next)
    if (provider := browser_provider(request)) is None:
        return _failed("sso_failed", page)
    state, verifier, nonce = secrets.token_hex(16), secrets.token_urlsafe(48), secrets.token_urlsafe(24)
    try:
        url = provider.authorization_url(_redirect_uri(archive, request), state, verifier, nonce)
    except ParfocalError:
        return _failed("sso_failed", page)
    response = RedirectResponse(url, 303)
    response.set_cookie(
        _ATTEMPT_COOKIE + state,
        urlencode({"verifier": verifier, "nonce": nonce, "page": page}),
        max_age=_ATTEMPT_SECONDS,
        path=CALLBACK_PATH,
        httponly=True,
        samesite="lax",
        secure=is_https(archive, request),
    )
    return response


@router.get(CALLBACK_PATH, include_in_schema=False)
@audited_as("sign_in")
def finish_single_sign_on(archive: OpenArchive, request: Request, state: str = "", code: str = "") -> Response:
    attempt = dict(parse_qsl(request.cookies.get(_ATTEMPT_COOKIE + state, "")))
    page = _page_here(attempt.get("page", "/"))
    if (provider := browser_provider(request)) is None or not attempt.keys() >= {"verifier", "nonce"}:
        return _failed("sso_failed", page)
    response = _failed("sso_failed", page)
    try:
        if code:
            principal = provider.code_holder(
                _redirect_uri(archive, request), code, attempt["verifier"], attempt["nonce"]
            )
            response = RedirectResponse(page, 303)
            sign_in(archive, request, response, principal)
    except ParfocalError as error:
        log.warning("A single sign-on failed. %s", error.message)  # These messages name no one.
        response = _failed("no_role" if isinstance(error, Forbidden) else "sso_failed", page)
    response.delete_cookie(_ATTEMPT_COOKIE + state, path=CALLBACK_PATH)
    return response


def _page_here(wanted: str) -> str:
    """Never another site, which a crafted link could otherwise send a user to."""
    return wanted if _PAGE_HERE.fullmatch(wanted) else "/"


def _redirect_uri(archive: Archive, request: Request) -> str:
    return (archive.settings.public_url or str(request.base_url)).rstrip("/") + CALLBACK_PATH


def _failed(error: str, page: str) -> Response:
    return RedirectResponse(f"/sign-in?{urlencode({'error': error, 'next': page})}", 303)

"""Signing in through an OpenID Connect provider. It says who someone is, and an admin gives the role."""

import logging
from typing import NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from fastapi import Request, Response
from joserfc.errors import JoseError
from sqlalchemy import Connection

from streamcs.errors import InputError

from ...settings import WorkerSettings
from . import people

_log = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # it would log each request
_CLAIMS_OF_A_VERIFIED_EMAIL = ("email_verified", "xms_edov")  # the second is Microsoft Entra's
_NO_ANSWER = "The sign-in provider does not answer. Try again soon."


class Identity(NamedTuple):
    subject: str  # which the provider never gives to another
    email: str
    is_email_verified: bool


class Provider:
    """The authorization code flow, with PKCE. Authlib checks the state, the nonce and the signature."""

    def __init__(self, settings: WorkerSettings) -> None:
        issuer = (settings.oidc_issuer or "").rstrip("/")
        self._client = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid email", "code_challenge_method": "S256"},
        )

    async def send_to_sign_in(self, request: Request, return_url: str) -> Response:
        try:
            response: Response = await self._client.authorize_redirect(request, return_url)
        except httpx2.HTTPError:
            raise InputError(_NO_ANSWER) from None
        return response

    async def identity_in(self, request: Request) -> Identity:
        """From the request with which the provider has sent someone back."""
        try:
            token = await self._client.authorize_access_token(request)
            claims = token["userinfo"]
            if "email" not in claims:  # some providers give it only when asked
                claims = {**await self._client.userinfo(token=token), **claims}
        except httpx2.HTTPError:
            raise InputError(_NO_ANSWER) from None
        except (AuthlibBaseError, JoseError, KeyError) as error:
            _log.warning("A sign-in through the provider failed: %s.", type(error).__name__)
            raise InputError("The provider did not confirm who you are. Try again.") from None
        is_verified = any(claims.get(name) in (True, "true") for name in _CLAIMS_OF_A_VERIFIED_EMAIL)
        return Identity(claims["sub"], claims.get("email", ""), is_verified)


def person_for(connection: Connection, identity: Identity) -> str:
    """The name of the person whom an admin added under this email address.

    The first sign-in ties the two together, so that a later owner of the address is not let in.
    """
    if not identity.is_email_verified:  # at some providers anyone can give themselves any address
        raise InputError("The provider does not say that it has verified your email address.")
    person = people.find(connection, identity.email)
    if not person or person.is_disabled or person.openid_subject not in (None, identity.subject):
        raise InputError(f"{identity.email} has no access here. Ask an admin to add it.")
    people.link_to_openid(connection, person.name, identity.subject)
    return person.name
